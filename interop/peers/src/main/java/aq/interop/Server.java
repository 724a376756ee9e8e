package aq.interop;

import java.io.IOException;
import java.util.List;
import java.util.Map;

/** An AMQP server in a process of its own. It keeps its data from one start to the next. */
abstract class Server {
  private volatile Child process;
  private volatile int port;

  abstract void createQueue(String name) throws Exception;

  abstract void createTopic(String name) throws Exception;

  /** Starts the server on any free port, and waits until it listens. */
  abstract void start() throws Exception;

  final void launch(List<String> command, String scheme) throws Exception {
    process = new Child(command, Map.of());
    port = Integer.parseInt(process.await(scheme + " listening on 127.0.0.1:").split(" ")[0]);
  }

  final int port() {
    return port;
  }

  final String url() {
    return "amqp://127.0.0.1:" + port;
  }

  final Child process() {
    return process;
  }

  final String log() throws IOException {
    return process.log();
  }

  final void kill() {
    process.kill();
  }
}
