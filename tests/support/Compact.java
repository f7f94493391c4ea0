import org.apache.hadoop.hbase.TableName;
import org.apache.hadoop.hbase.client.ConnectionFactory;

/** Flushes a table and starts a major compaction. Thrift has no flush, and its majorCompact had no effect. */
public class Compact {
    public static void main(String[] arguments) throws Exception {
        try (var connection = ConnectionFactory.createConnection()) {
            var table = TableName.valueOf(arguments[0]);
            connection.getAdmin().flush(table);
            connection.getAdmin().majorCompact(table);
        }
    }
}
