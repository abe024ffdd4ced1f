"""Forecast as readings arrive on stdin, one a line. The cost of each does not grow with the history.

printf '58\\n62.6\\n70\\n' | python examples/live_stream.py artifacts/forecast
"""

import sys

import edgernn

stream = edgernn.load(sys.argv[1]).stream()
for line in sys.stdin:
    try:
        forecast = stream.predict(float(line))
    except (ValueError, edgernn.InputError) as error:  # the stream's state is untouched
        print(f"skipped: {error}", file=sys.stderr)
    else:
        if forecast is not None:  # a model with a fixed sequence length first fills its window
            print(" ".join(f"{value:.2f}" for value in forecast.values), flush=True)
