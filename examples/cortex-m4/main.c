/* Firmware that reads a digit row by row, as a line sensor would give it, and says which it is. */
#include "board.h"
#include "mnist_gru.h"

static const char *const labels[] = mnist_gru_LABELS;
static mnist_gru_state state;

/* A seven: a bar, and a stroke that leans. */
static float pixel(int row, int column) {
    int stroke = 20 - (row - 7) * 9 / 16;
    int is_bar = row >= 7 && row <= 8 && column >= 7 && column <= 21;
    return is_bar || (row >= 7 && row <= 24 && column >= stroke - 1 && column <= stroke + 1);
}

int main(void) {
    if (mnist_gru_self_test() != mnist_gru_OK) return 1;
    float line[mnist_gru_INPUT_SIZE], scores[mnist_gru_OUTPUT_SIZE(1)];
    mnist_gru_reset(&state);
    for (int row = 0; row < 28; row++) {
        for (int column = 0; column < mnist_gru_INPUT_SIZE; column++) line[column] = pixel(row, column);
        if (mnist_gru_step(&state, line, scores) != mnist_gru_OK) return 2;
    }
    int best = 0;
    for (int label = 1; label < mnist_gru_LABEL_COUNT; label++)
        if (scores[label] > scores[best]) best = label;
    board_print("the digit is ");
    board_print(labels[best]);
    board_print("\n");
    return 0;
}
