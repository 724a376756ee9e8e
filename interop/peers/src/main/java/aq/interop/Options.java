package aq.interop;

import java.util.HashMap;
import java.util.List;
import java.util.Map;

/** A command line of `--name value` pairs. */
final class Options {
  private final Map<String, String> values = new HashMap<>();

  Options(String[] arguments, String... known) {
    for (int i = 0; i < arguments.length; i += 2) {
      String name = arguments[i].replaceFirst("^--", "");
      if (!List.of(known).contains(name) || i + 1 == arguments.length) {
        throw new IllegalArgumentException(
            "expected --NAME VALUE with one of " + List.of(known) + ", not " + arguments[i]);
      }
      values.put(name, arguments[i + 1]);
    }
  }

  boolean has(String name) {
    return values.containsKey(name);
  }

  String get(String name) {
    if (!has(name)) {
      throw new IllegalArgumentException("--" + name + " is missing");
    }
    return values.get(name);
  }

  String get(String name, String otherwise) {
    return values.getOrDefault(name, otherwise);
  }

  int number(String name, int otherwise) {
    return has(name) ? Integer.parseInt(get(name)) : otherwise;
  }
}
