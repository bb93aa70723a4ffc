"""How the supervisor starts its children. The API's helpers load this file too, and have no use for the commands."""

if __name__ == "__main__":
    from kinfold.service.cli import app

    app(prog_name="kinfold")
