/* Start-up for Arm's MPS2 boards as qemu has them. On a real board, the vendor's start-up code does this. */
#include <stdint.h>

#include "board.h"

enum { WRITE_TEXT = 0x04, EXIT_WITH_STATUS = 0x20, APPLICATION_EXIT = 0x20026 }; /* Arm's semihosting calls */

extern char stack_top[], data_in_flash[], data_start[], data_end[], zeroed_end[];
int main(void);

static void ask_debugger(int operation, const void *argument) {
    register int r0 __asm__("r0") = operation;
    register const void *r1 __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
}

void board_print(const char *text) { ask_debugger(WRITE_TEXT, text); }

static void stop(uint32_t status) { ask_debugger(EXIT_WITH_STATUS, (uint32_t[]){APPLICATION_EXIT, status}); }

static void on_fault(void) { stop(99); }

void on_reset(void) {
    *(volatile uint32_t *)0xE000ED88 |= 0xF << 20; /* The floating-point unit is off after a reset. */
    __asm__ volatile("dsb; isb");
    for (volatile char *byte = data_start; byte < zeroed_end; byte++)
        *byte = byte < data_end ? data_in_flash[byte - data_start] : 0;
    stop(main());
}

__attribute__((section(".vectors"), used)) static const void *const vectors[] = {stack_top, on_reset, on_fault, on_fault};
