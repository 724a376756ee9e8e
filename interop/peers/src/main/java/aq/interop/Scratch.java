package aq.interop;

import java.io.File;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.attribute.PosixFilePermissions;
import java.util.Comparator;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.stream.Stream;

/** This run's folder. At the exit, all that the run started is ended and the folder is removed. */
final class Scratch {
  static final Path ROOT = create();
  private static final List<Threads.Work> AT_EXIT = new CopyOnWriteArrayList<>();

  private Scratch() {}

  static Path folder(String name) throws IOException {
    return Files.createTempDirectory(ROOT, name);
  }

  static void atExit(Threads.Work work) {
    AT_EXIT.add(work);
  }

  static void remove(Path folder) throws IOException {
    try (Stream<Path> files = Files.walk(folder)) {
      files.sorted(Comparator.reverseOrder()).map(Path::toFile).forEach(File::delete);
    }
  }

  private static Path create() {
    try {
      Path parent = Path.of(System.getenv().getOrDefault("TMPDIR", "/tmp"));
      Path root = Files.createTempDirectory(parent, "aq-interop.");
      // PostgreSQL may run as another user.
      Files.setPosixFilePermissions(root, PosixFilePermissions.fromString("rwx--x--x"));
      Runtime.getRuntime().addShutdownHook(new Thread(Scratch::cleanUp));
      return root;
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  private static void cleanUp() {
    List<ProcessHandle> children = ProcessHandle.current().children().toList();
    children.forEach(ProcessHandle::destroyForcibly);
    children.forEach(child -> child.onExit().join());
    AT_EXIT.add(() -> remove(ROOT));
    for (Threads.Work work : AT_EXIT) {
      try {
        work.run();
      } catch (Exception e) {
        e.printStackTrace();
      }
    }
  }
}
