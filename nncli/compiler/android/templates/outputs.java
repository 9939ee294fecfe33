
  public static final class Outputs {
$fields

    Outputs($parameters) {
$assignments
    }
  }
