package aq.interop;

import java.util.concurrent.Callable;
import java.util.concurrent.FutureTask;

/** A value that the first test to need it makes for all. A failure is shared too. */
final class Once<T> {
  private final FutureTask<T> task;
  private volatile boolean made;

  Once(Callable<T> make) {
    task = new FutureTask<>(make);
  }

  T get() throws Exception {
    task.run();
    T value = task.get();
    made = true;
    return value;
  }

  boolean isMade() {
    return made;
  }
}
