"""What an artifact folder holds, and how each of its files is read and checked."""
