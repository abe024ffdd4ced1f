/* Forecast as readings arrive, one a line on standard input.
 *
 *   edgernn export artifacts/forecast --target host -o build/c
 *   cc -I build/c examples/c/stream_readings.c build/c/forecast.o -o build/c/stream_readings
 *   printf '58\n62.6\n70\n' | build/c/stream_readings
 */
#include <stdio.h>

#include "forecast.h"

int main(void) {
    if (forecast_self_test() != forecast_OK) {
        fputs("the model does not give Keras's output on this processor\n", stderr);
        return 1;
    }
    forecast_state state;
    forecast_reset(&state);
    float reading, next[forecast_OUTPUT_SIZE(1)];
    while (scanf("%f", &reading) == 1) {
        if (forecast_step(&state, &reading, next) != forecast_OK) {
            fprintf(stderr, "skipped %g\n", reading); /* the state is as it was */
            continue;
        }
        for (int ahead = 0; ahead < forecast_OUTPUT_SIZE(1); ahead++) printf("%.2f ", next[ahead]);
        putchar('\n');
        fflush(stdout);
    }
    if (!feof(stdin)) fputs("stopped at a line that is not a number\n", stderr);
    return !feof(stdin);
}
