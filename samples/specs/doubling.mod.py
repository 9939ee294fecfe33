# A WHILE that doubles x until it reaches a limit. From 0 it never ends, so that example must fail.
Number = ("TENSOR_FLOAT32", [1])


def condition():
    x, limit = Input("x", Number), Input("limit", Number)
    below = Output("below", ("TENSOR_BOOL8", [1]))
    return Model().Operation("LESS", x, limit).To(below)


def body():
    x, limit, doubled = Input("x", Number), Input("limit", Number), Output("doubled", Number)
    return Model().IdentifyInputs(x, limit).Operation("MUL", x, [2.0], 0).To(doubled)


start, limit, end = Input("start", Number), Input("limit", Number), Output("end", Number)
is_below, double = condition(), body()
Model().Operation("WHILE", is_below, double, start, limit).To(end)

Example({start: [3], limit: [20], end: [24]}, name="three_times").AddVariations("float16")
Example({start: [3], limit: [3], end: [3]}, name="never")
Example({start: [0], limit: [1], end: [0]}, name="forever").ExpectFailure()
