
  /** Sets the state, which each run leaves for the next, back to what it was at first. */
  public synchronized void reset() {
    requireOpen();
    check(nativeReset(words));
  }

  private static native int nativeReset(ByteBuffer words);
