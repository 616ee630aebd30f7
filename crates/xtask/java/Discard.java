import io.debezium.embedded.Connect;
import io.debezium.engine.DebeziumEngine;
import java.util.Properties;
import org.apache.kafka.connect.data.Struct;
import org.apache.kafka.connect.source.SourceRecord;

/**
 * Drains the slot "debezium" and keeps nothing. The arguments are the port and the number of changes. It prints
 * the seconds that they took, and by how much they raised the count of rows and the sum of the keys.
 */
public class Discard implements DebeziumEngine.ConnectorCallback {
    private volatile long started;
    private long remaining, rows, keys;

    @Override
    public void taskStarted() {
        started = System.nanoTime();
    }

    private void count(SourceRecord record) {
        int growth = switch (((Struct) record.value()).getString("op")) {
            case "c" -> 1;
            case "d" -> -1;
            default -> 0;
        };
        rows += growth;
        keys += growth * ((Struct) record.key()).getInt64("id");
        if (--remaining == 0) {
            System.out.println((System.nanoTime() - started) / 1e9 + " " + rows + "|" + keys);
            Runtime.getRuntime().halt(0);
        }
    }

    public static void main(String[] args) {
        var settings = new Properties();
        settings.put("name", "bench");
        settings.put("connector.class", "io.debezium.connector.postgresql.PostgresConnector");
        settings.put("database.hostname", "127.0.0.1");
        settings.put("database.port", args[0]);
        settings.put("database.user", "postgres");
        settings.put("database.dbname", "bench");
        settings.put("topic.prefix", "bench");
        settings.put("plugin.name", "pgoutput");
        settings.put("slot.name", "debezium");
        settings.put("publication.name", "peers");
        settings.put("snapshot.mode", "no_data");
        settings.put("offset.storage", "org.apache.kafka.connect.storage.FileOffsetBackingStore");
        settings.put("offset.storage.file.filename", "offsets");
        // The rest depart from the defaults, in Debezium's favour.
        settings.put("tombstones.on.delete", "false");
        settings.put("max.batch.size", "8192");
        settings.put("max.queue.size", "32768");
        settings.put("poll.interval.ms", "50");

        var discard = new Discard();
        discard.remaining = Long.parseLong(args[1]);
        DebeziumEngine.create(Connect.class)
                .using(settings)
                .using(discard)
                .using((success, message, error) -> {
                    System.err.println("the engine stopped early: " + message + ": " + error);
                    Runtime.getRuntime().halt(1);
                })
                .notifying((events, committer) -> {
                    for (var event : events) {
                        discard.count(event.value());
                    }
                    if (!events.isEmpty()) {
                        committer.markProcessed(events.get(events.size() - 1));
                    }
                    committer.markBatchFinished();
                })
                .build()
                .run();
    }
}
