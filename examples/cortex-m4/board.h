/* Writes to the debugger's console, which under qemu is the terminal. */
void board_print(const char *text);
