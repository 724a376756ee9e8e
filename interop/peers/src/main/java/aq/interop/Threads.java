package aq.interop;

import java.util.concurrent.Future;
import java.util.concurrent.FutureTask;

/** Background work that does not keep the program alive. */
final class Threads {
  interface Work {
    void run() throws Exception;
  }

  private Threads() {}

  static Future<Void> start(Work work) {
    FutureTask<Void> task =
        new FutureTask<>(
            () -> {
              work.run();
              return null;
            });
    Thread thread = new Thread(task);
    thread.setDaemon(true);
    thread.start();
    return task;
  }
}
