package aq.interop;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.atomic.AtomicInteger;

/** A PostgreSQL of this run's own, on loopback. */
final class Postgres {
  /** Enough to survive a crash of the server, though not one of the machine. */
  static final String UNSYNCED = "-c fsync=off";

  private static final boolean IS_ROOT = System.getProperty("user.name").equals("root");

  private final Path folder = Scratch.folder("postgres");
  private final String data = folder.resolve("data").toString();
  private final String password = UUID.randomUUID().toString();
  private final AtomicInteger databases = new AtomicInteger();
  private final String options;
  private int port;
  private volatile boolean running;

  Postgres(String options) throws Exception {
    this.options = options;
    Path passwordFile = Files.writeString(folder.resolve("password"), password);
    if (IS_ROOT) {
      Child.run(List.of("chown", "-R", "nobody", folder.toString()));
    }
    run(
        "initdb",
        "-D",
        data,
        "-Upostgres",
        "-Amd5",
        "--pwfile=" + passwordFile,
        "-EUTF8",
        "--no-locale",
        "--no-sync");
    Scratch.atExit(this::crash);
    for (int tries = 1; !running; tries++) {
      // Below the range from which the system picks, so that it is still free for a restart.
      port = ThreadLocalRandom.current().nextInt(10_000, 20_000);
      try {
        start();
      } catch (IOException e) {
        if (tries == 5) {
          throw new IOException(Files.readString(folder.resolve("log")), e);
        }
      }
    }
  }

  /** Gives the URL of a new, empty database. */
  String createDatabase() throws Exception {
    String name = "aq" + databases.incrementAndGet();
    run("createdb", "-h127.0.0.1", "-p" + port, "-Upostgres", name);
    return "postgres://postgres:" + password + "@127.0.0.1:" + port + "/" + name;
  }

  void start() throws Exception {
    String all = "-c listen_addresses=127.0.0.1 -c unix_socket_directories= " + options;
    run("pg_ctl", "start", "-D", data, "-l", folder + "/log", "-w", "-o", "-p " + port + " " + all);
    running = true;
  }

  /** Ends the server without a checkpoint, so that the next start has to recover. */
  void crash() throws Exception {
    if (running) {
      running = false;
      run("pg_ctl", "stop", "-D", data, "-m", "immediate");
    }
  }

  long pid() throws IOException {
    return Long.parseLong(Files.readAllLines(Path.of(data, "postmaster.pid")).get(0));
  }

  private void run(String program, String... arguments) throws Exception {
    // PostgreSQL refuses to run as root.
    List<String> command =
        new ArrayList<>(IS_ROOT ? List.of("runuser", "-u", "nobody", "--") : List.of());
    command.add(Path.of(Settings.get("AQ_POSTGRES_BIN"), program).toString());
    command.addAll(List.of(arguments));
    Child.run(command, Map.of("PGPASSWORD", password));
  }
}
