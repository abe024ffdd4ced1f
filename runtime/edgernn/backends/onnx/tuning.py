"""Every threshold that was tuned for onnxruntime's speed. None of them changes an answer.

They were measured on one x86-64 core. The converter reads the first group and the runtime the second.
"""

# From how many rows a loop of plain products beats onnxruntime's recurrent node.
STEPPED_ROWS = {"GRU": 80, "LSTM": 96}
STEPPED_ROWS_WIDE_GRU, WIDE_GRU_UNITS = 32, 64
STEPPED_RNN_VALUES, STEPPED_RNN_ROWS = 256, 4  # a SimpleRNN needs so many rows times units, and so many rows
WIDE_RNN_UNITS = 128  # from here a SimpleRNN is stepped even for one row
WIDE_LSTM_UNITS = 384  # from here an LSTM never is
LOW_RANK_WEIGHTS = 1 << 17  # a recurrent matrix of low rank and this size is stepped even for one row

LOW_RANK_UNITS = 32  # narrower cells gain nothing from two products in place of one
LOW_RANK_WORK = 0.75  # the two products must take at most this share of the one's arithmetic
FOLDED_TABLE_ROWS, FOLDED_TABLE_WIDTH = 512, 64  # the largest embedding that is multiplied by the kernel ahead
SKEWED_UNITS, SKEWED_UNITS_A_LAYER = 56, 20  # past these, one wide step costs as much as several narrow ones
CHUNK_FLOATS = 1 << 16  # a chunk's gates at one step; two such buffers fit in a core's own cache
CHUNK_ROWS = (128, 1024)

CHUNK_COST = 40.0  # microseconds to slice out a chunk and call a graph on it
THREAD_COST = 1000.0  # less work than so many microseconds is not worth starting a thread for
CHUNK_STEPS = 1 << 16  # rows times steps: bounds the memory of a chunk of long rows
UNSORTED_ROWS = 4  # so few rows are quicker run together than sorted by length

# These were measured on an H100.
GPU_CHUNK_ROWS = 8192
GPU_MAX_VARIABLE_LENGTH_ROWS = 2048  # cuDNN's reordering of unequal lengths takes 12 ms for 8,192 samples
GPU_TIMESTEPS_PER_CHUNK_ROW = 1 << 12  # times Batching.chunk_rows, replaces CHUNK_STEPS: about 1 GiB of gates


def step_costs(kernel_size: int, recurrent_size: int, gate_values: int) -> tuple[float, float]:
    """Rough microseconds for one step of a built-in cell: its overhead, and what each row adds."""
    return 0.6 + recurrent_size / 20_000, (kernel_size + recurrent_size) / 50_000 + gate_values / 1000


def traced_step_costs(nodes: int) -> tuple[float, float]:
    return nodes, 0.1
