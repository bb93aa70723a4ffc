"""Names that mean something to HTML, to matplotlib or to a spreadsheet, and must mean nothing here."""

TRAIT = "<img src=x> $\\bad{$ 产量"
MODEL = "_</pre><script>$^$"


def awkward_id(name):
    return f"=<b>{name}"
