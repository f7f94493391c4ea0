import com.scalar.db.api.*;
import com.scalar.db.exception.transaction.*;
import com.scalar.db.io.*;
import com.scalar.db.service.TransactionFactory;
import java.io.*;
import java.math.BigInteger;
import java.util.*;
import java.util.concurrent.*;

/** The callers of ScalarDB. scalardb.py sends a command on each line, and gets a line of JSON for it. */
public class ScalarDbTransfers {
  static final String[] SIDES = {"first", "second"};
  static TransactionFactory factory;
  static DistributedTransactionManager manager;

  interface Work<T> {
    T in(DistributedTransaction transaction) throws TransactionException;
  }

  public static void main(String[] arguments) throws Exception {
    var commands = new BufferedReader(new InputStreamReader(System.in));
    try {
      for (String line; (line = commands.readLine()) != null; ) {
        String[] words = line.split(" ");
        long[] n = Arrays.stream(words).filter(word -> word.matches("\\d+")).mapToLong(Long::parseLong).toArray();
        System.out.println(switch (words[0]) {
          case "open" -> open(words);
          case "fill" -> fill(words[1], (int) n[0], n[1]);
          case "totals" -> totals(words[1]);
          case "run" -> run(words[1], (int) n[0], (int) n[1], n[2], n[3], n[4], n[5]);
          default -> throw new IllegalArgumentException(line);
        });
      }
    } catch (Throwable failure) {
      failure.printStackTrace();
    }
    // The pools' threads would keep the process alive.
    System.exit(0);
  }

  static boolean open(String[] words) throws Exception {
    if (manager != null) manager.close();
    var properties = new Properties();
    properties.load(new StringReader(String.join("\n", Arrays.copyOfRange(words, 1, words.length))));
    factory = TransactionFactory.create(properties);
    try (var admin = factory.getTransactionAdmin()) {
      admin.createCoordinatorTables(true);
    }
    manager = factory.getTransactionManager();
    return true;
  }

  static boolean fill(String table, int accounts, long balance) throws Exception {
    var columns = TableMetadata.newBuilder().addColumn("id", DataType.INT).addColumn("balance", DataType.BIGINT);
    columns.addPartitionKey("id");
    for (String side : SIDES) {
      try (var admin = factory.getTransactionAdmin()) {
        admin.createNamespace(side, true);
        admin.createTable(side, table, columns.build());
      }
      committed(0, transaction -> {
        for (int id = 0; id < accounts; id++) {
          var insert = Insert.newBuilder().namespace(side).table(table).partitionKey(Key.ofInt("id", id));
          transaction.insert(insert.bigIntValue("balance", balance).build());
        }
        return null;
      });
    }
    return true;
  }

  static List<BigInteger> totals(String table) throws Exception {
    var totals = new ArrayList<BigInteger>();
    for (String side : SIDES) {
      var scan = Scan.newBuilder().namespace(side).table(table).all().build();
      List<Result> rows = committed(100, transaction -> transaction.scan(scan));
      var balances = rows.stream().map(row -> BigInteger.valueOf(row.getBigInt("balance")));
      totals.add(balances.reduce(BigInteger.ZERO, BigInteger::add));
    }
    return totals;
  }

  /** Gives the start and end of each committed transfer, in seconds. */
  static List<List<Double>> run(
      String table, int accounts, int callers, long seconds, long pauseMs, long forth, long back) throws Exception {
    long began = System.nanoTime();
    Callable<List<List<Double>>> caller = () -> {
      var spans = new ArrayList<List<Double>>();
      var chance = ThreadLocalRandom.current();
      for (double start; (start = (System.nanoTime() - began) / 1e9) < seconds; ) {
        int source = chance.nextInt(2), debited = chance.nextInt(accounts), credited = chance.nextInt(accounts);
        long amount = source == 0 ? forth : back;
        committed(pauseMs, transaction -> {
          change(transaction, SIDES[source], table, debited, -amount);
          change(transaction, SIDES[1 - source], table, credited, amount);
          return null;
        });
        spans.add(List.of(start, (System.nanoTime() - began) / 1e9));
      }
      return spans;
    };
    var threads = Executors.newFixedThreadPool(callers);
    var spans = new ArrayList<List<Double>>();
    for (var each : threads.invokeAll(Collections.nCopies(callers, caller))) spans.addAll(each.get());
    threads.shutdown();
    return spans;
  }

  /** ScalarDB keeps the write in memory until the commit. */
  static void change(DistributedTransaction transaction, String side, String table, int id, long by)
      throws TransactionException {
    var key = Key.ofInt("id", id);
    var get = Get.newBuilder().namespace(side).table(table).partitionKey(key).build();
    long balance = transaction.get(get).orElseThrow().getBigInt("balance") + by;
    if (balance < 0) throw new IllegalStateException("An account is overdrawn.");
    var update = Update.newBuilder().namespace(side).table(table).partitionKey(key);
    transaction.update(update.bigIntValue("balance", balance).build());
  }

  /** Retries a conflict after a random pause. Any other failure ends the benchmark. */
  static <T> T committed(long pauseMs, Work<T> work) throws Exception {
    for (long boundMs = 1; ; ) {
      var transaction = manager.begin();
      try {
        T result = work.in(transaction);
        transaction.commit();
        return result;
      } catch (CrudConflictException | CommitConflictException conflict) {
        transaction.rollback();
        boundMs = Math.min(2 * boundMs, pauseMs);
        Thread.sleep(ThreadLocalRandom.current().nextLong(boundMs + 1));
      }
    }
  }
}
