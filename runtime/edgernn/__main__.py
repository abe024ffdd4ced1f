from edgernn.cli import main

main(prog_name="edgernn")
