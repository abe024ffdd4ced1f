# Bare-metal firmware for a Cortex-M4, run on qemu: make -C examples/cortex-m4
# On Debian it needs gcc-arm-none-eabi and qemu-system-arm.
BUILD ?= ../../build/cortex-m4
MODEL ?= ../../artifacts/mnist-gru
CFLAGS = -mcpu=cortex-m4 -mfloat-abi=hard -mfpu=fpv4-sp-d16 -Os -Wall -ffreestanding -nostdlib

run: $(BUILD)/firmware.elf
	qemu-system-arm -machine mps2-an386 -display none -monitor none -serial none -semihosting -kernel $<

$(BUILD)/firmware.elf: main.c board.c board.ld $(BUILD)/mnist_gru.o
	arm-none-eabi-gcc $(CFLAGS) -I $(BUILD) -T board.ld main.c board.c $(BUILD)/mnist_gru.o -o $@

# The firmware resets the state for each digit, so --stateful saves the RAM of a sliding window.
$(BUILD)/mnist_gru.o: $(MODEL)/manifest.json
	edgernn export $(MODEL) --target cortex-m4 --stateful -o $(BUILD)
