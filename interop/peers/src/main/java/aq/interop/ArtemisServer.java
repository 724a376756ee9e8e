package aq.interop;

import java.io.IOException;
import java.util.List;

/** {@link Artemis}, set to refuse unknown addresses as AQ does. */
final class ArtemisServer extends Server {
  private final List<String> command;

  ArtemisServer(List<String> jvmOptions, String... options) throws IOException {
    String classPath = System.getProperty("java.class.path");
    command = Child.java(jvmOptions, classPath, Artemis.class.getName());
    command.addAll(List.of("--data", Scratch.folder("artemis").toString()));
    command.addAll(List.of("--create", "on-request"));
    command.addAll(List.of(options));
  }

  @Override
  void start() throws Exception {
    launch(command, command.contains("--keystore") ? "amqps" : "amqp");
  }

  @Override
  void createQueue(String name) throws Exception {
    create("queue", name);
  }

  @Override
  void createTopic(String name) throws Exception {
    create("topic", name);
  }

  private synchronized void create(String kind, String name) throws Exception {
    process().tell(kind + " " + name);
    process().await("created " + name);
  }
}
