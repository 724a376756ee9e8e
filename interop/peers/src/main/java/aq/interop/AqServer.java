package aq.interop;

import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;

/** `aqctl serve --amqp` on one database. */
final class AqServer extends Server {
  private final String databaseUrl;
  private final String[] options;

  AqServer(String databaseUrl, String... options) {
    this.databaseUrl = databaseUrl;
    this.options = options;
  }

  /** Lets anybody in, as Artemis does when it has no user. */
  static AqServer open(String databaseUrl, String... options) {
    List<String> all = new ArrayList<>(List.of(options));
    all.add("--allow-anonymous");
    return new AqServer(databaseUrl, all.toArray(String[]::new));
  }

  static String newSqliteUrl() throws IOException {
    return "sqlite:" + Scratch.folder("sqlite").resolve("aq.db");
  }

  String databaseUrl() {
    return databaseUrl;
  }

  @Override
  void start() throws Exception {
    List<String> command = command("serve", "--amqp", "127.0.0.1:0");
    command.addAll(List.of(options));
    launch(command, "amqp");
  }

  @Override
  void createQueue(String name) throws Exception {
    aqctl("queue", "create", name);
  }

  @Override
  void createTopic(String name) throws Exception {
    aqctl("queue", "create", name, "--multi-consumer");
  }

  void addUser(String name, String password, String... flags) throws Exception {
    List<String> command = command("user", "add", name);
    command.addAll(List.of(flags));
    Child.run(command, Map.of("AQ_USER_PASSWORD", password));
  }

  List<String> aqctl(String... arguments) throws Exception {
    return Child.run(command(arguments));
  }

  private List<String> command(String... arguments) {
    List<String> command =
        new ArrayList<>(List.of(Settings.get("AQ_INTEROP_AQCTL"), "--url", databaseUrl));
    command.addAll(List.of(arguments));
    return command;
  }
}
