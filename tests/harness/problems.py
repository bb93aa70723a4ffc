def problem(answer, status, code):
    """The problem document, once it is known to be the one expected."""
    assert answer.status_code == status, answer.text
    assert answer.headers["content-type"] == "application/problem+json"
    assert (answer.json()["status"], answer.json()["code"]) == (status, code), answer.text
    return answer.json()
