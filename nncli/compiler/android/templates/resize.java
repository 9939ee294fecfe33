
  /** Sets the open extents for all later runs. At first they are the maxima. */
  public synchronized void resize($parameters) {
    setExtents(new int[] {$names});
  }

  private void setExtents(int[] extents) {
    requireOpen();
    for (int n = 0; n < extents.length; n++) words.putInt(8 + 4 * n, extents[n]);
    check(nativeResize(words));
  }

  private static native int nativeResize(ByteBuffer words);
