"""How the supervisor starts its children."""

from kinfold.service.cli import app

if __name__ == "__main__":
    app(prog_name="kinfold")
