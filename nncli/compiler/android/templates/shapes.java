
  public synchronized int[] inputShape(int input) {
    require(input >= 0 && input < INPUTS.size(), "there is no input " + input);
    return shape(input);
  }

  /** A shape that the data decides is that of the last run. */
  public synchronized int[] outputShape(int output) {
    require(output >= 0 && output < OUTPUTS.size(), "there is no output " + output);
    return shape(FIRST_OUTPUT + output);
  }

  private int[] shape(int number) {
    requireOpen();
    check(nativeShape(words, number));
    int[] shape = TENSORS[number].getShape();
    for (int axis = 0; axis < shape.length; axis++) shape[axis] = words.getInt(8 + 4 * axis);
    return shape;
  }

  private static native int nativeShape(ByteBuffer words, int number);
