package aq.interop;

/** What `scripts/interop` passes in the environment. */
final class Settings {
  /** How many milliseconds to wait for what must happen. Only a failing test waits them out. */
  static final long PATIENCE =
      1000 * Long.parseLong(System.getenv().getOrDefault("AQ_INTEROP_PATIENCE", "60"));

  private Settings() {}

  static String get(String name) {
    String value = System.getenv(name);
    if (value == null) {
      throw new IllegalStateException(name + " is not set; scripts/interop sets it");
    }
    return value;
  }
}
