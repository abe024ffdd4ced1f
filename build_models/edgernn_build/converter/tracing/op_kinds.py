"""Groups of TensorFlow operations that the proofs about a trace treat alike."""

ELEMENTWISE = frozenset(
    """Abs Acos Add AddN AddV2 Asin Asinh Atan Atan2 Atanh BiasAdd BitwiseAnd Cast Ceil ClipByValue Complex ComplexAbs
    Cos Cosh Div DivNoNan Elu Equal Erf Erfc Exp Expm1 Floor FloorDiv FloorMod Greater GreaterEqual Identity Imag
    IsFinite IsInf IsNan LeakyRelu Less LessEqual Log Log1p LogicalAnd LogicalNot LogicalOr Maximum Minimum Mul MulNoNan
    Neg NotEqual OnesLike Pow Real RealDiv Reciprocal Relu Relu6 Round Rsqrt SelectV2 Selu Sigmoid Sign Sin Sinh
    Softplus Softsign Sqrt Square SquaredDifference StopGradient Sub Tan Tanh ZerosLike Bitcast""".split()  # noqa: SIM905
)
REDUCTIONS = ("All", "Any", "ArgMax", "ArgMin", "Max", "Mean", "Min", "Prod", "Sum")
ALONG_LAST_AXIS = ("Softmax", "LogSoftmax", "TopKV2", "RFFT", "FFT", "IFFT")
