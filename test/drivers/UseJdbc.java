import java.io.StringReader;
import java.io.StringWriter;
import java.sql.*;
import java.util.*;
import java.util.concurrent.*;
import javax.sql.XAConnection;
import javax.transaction.xa.*;
import org.postgresql.PGConnection;
import org.postgresql.largeobject.*;
import org.postgresql.xa.PGXADataSource;

/** pgjdbc: batches, fetch size, metadata, large objects, timeouts and XA. */
public class UseJdbc {
    static final String URL = String.format("jdbc:postgresql://%s:%s/%s?user=%s",
        System.getenv("PGHOST"), System.getenv("PGPORT"), System.getenv("PGDATABASE"),
        System.getenv("PGUSER"));
    static final String INSERT = "INSERT INTO note (body) VALUES (?)";

    static void show(String what, Callable<Object> action) throws Exception {
        try {
            System.out.println(what + " " + action.call());
        } catch (SQLException e) {
            System.out.println(what + " failed with " + e.getSQLState());
        }
    }

    static List<String> rows(ResultSet set) throws SQLException {
        List<String> cells = new ArrayList<>();
        while (set.next())
            for (int i = 1; i <= set.getMetaData().getColumnCount(); i++)
                cells.add(set.getString(i));
        return cells;
    }

    static List<String> run(Connection db, String sql, Object... values) throws SQLException {
        try (PreparedStatement statement = db.prepareStatement(sql)) {
            for (int i = 0; i < values.length; i++)
                statement.setObject(i + 1, values[i]);
            return statement.execute() ? rows(statement.getResultSet()) : List.of();
        }
    }

    /** Goes on past the fifth use, when the driver names the statement. */
    static void reach(String what, Connection db) throws SQLException {
        long deadline = System.nanoTime() + TimeUnit.SECONDS.toNanos(20);
        for (int hits = 0; hits < 8;) {
            if (System.nanoTime() > deadline)
                throw new AssertionError(what + " stayed on the primary");
            String port = run(db, "SELECT inet_server_port() FROM item WHERE id = ?", 1).get(0);
            hits += port.equals(System.getenv("READ_PORT")) ? 1 : 0;
            if (!db.getAutoCommit())
                db.commit();
        }
        System.out.println("reached " + what);
    }

    static void balanced(Connection db) throws Exception {
        reach("autocommit", db);
        db.setAutoCommit(false);
        reach("transaction", db);
        db.setReadOnly(true);
        reach("read only", db);
        show("write", () -> run(db, INSERT, "refused"));
        db.rollback();
        db.setTransactionIsolation(Connection.TRANSACTION_REPEATABLE_READ);
        reach("snapshot", db);
        show("isolation", db::getTransactionIsolation);
    }

    static void values(Connection db) throws Exception {
        for (int i = 1; i < 9; i++)
            System.out.println(run(db, "SELECT id, price, made, tags, doc FROM item WHERE id = ?", i));
        show("valid", () -> db.isValid(5));
        show("keys", () -> rows(db.getMetaData().getPrimaryKeys(null, "public", "item")));
        show("columns", () -> rows(db.getMetaData().getColumns(null, "public", "note", "%")));
        PreparedStatement described = db.prepareStatement("SELECT name FROM item WHERE id = ?");
        show("described", () -> described.getParameterMetaData().getParameterTypeName(1)
            + described.getMetaData().getColumnTypeName(1));
        show("most parameters", () -> run(db, "SELECT count(*) FROM item WHERE id IN (?"
            + ",?".repeat(65534) + ")", Collections.nCopies(65535, 7).toArray()));
        for (int i = 0; i < 7; i++)
            run(db, "SELECT * FROM shape");
        run(db, "ALTER TABLE shape ADD b int");
        show("new shape", () -> run(db, "SELECT * FROM shape"));
        db.setSchema("pg_catalog");
        show("other schema", () -> run(db, "SELECT * FROM shape"));
        Statement slow = db.createStatement();
        slow.setQueryTimeout(1);
        show("timeout", () -> slow.execute("SELECT pg_sleep(60)"));
        show("schema", db::getSchema);
    }

    static Object batch(Connection db, String prefix, int count, int distinct) throws SQLException {
        PreparedStatement insert = db.prepareStatement(INSERT, Statement.RETURN_GENERATED_KEYS);
        for (int i = 0; i < count; i++) {
            insert.setString(1, prefix + i % distinct);
            insert.addBatch();
        }
        return Arrays.stream(insert.executeBatch()).sum() + " "
            + rows(insert.getGeneratedKeys()).hashCode();
    }

    static void batches(Connection db) throws Exception {
        show("batch", () -> batch(db, "a", 2000, 2000));
        show("failing batch", () -> batch(db, "b", 50, 40));
        db.setAutoCommit(false);
        show("count", () -> run(db, "SELECT count(*) FROM note"));
        Savepoint savepoint = db.setSavepoint();
        show("failing batch", () -> batch(db, "c", 1000, 700));
        db.rollback(savepoint);
        Statement mixed = db.createStatement();
        mixed.addBatch("CREATE TEMP TABLE scratch (i int) ON COMMIT DROP");
        mixed.addBatch("INSERT INTO scratch SELECT id FROM item");
        mixed.addBatch("DELETE FROM note WHERE id IN (TABLE scratch)");
        show("mixed batch", () -> Arrays.toString(mixed.executeBatch()));
        db.commit();
        show("count", () -> run(db, "SELECT count(*) FROM note"));
    }

    static void streams(Connection db) throws Exception {
        db.setAutoCommit(false);
        PreparedStatement select = db.prepareStatement("SELECT id FROM item ORDER BY id");
        select.setFetchSize(30);
        for (int round = 0; round < 7; round++) {
            int sum = 0;
            for (ResultSet set = select.executeQuery(); set.next();)
                if (set.getInt(1) % 100 == 0) // Another statement runs while the portal is open.
                    sum += run(db, "SELECT name FROM item WHERE id = ?", set.getInt(1)).hashCode();
            db.commit();
            System.out.println("fetched " + sum);
        }
        CallableStatement call = db.prepareCall("{? = call items_below(?)}");
        call.registerOutParameter(1, Types.REF_CURSOR);
        call.setInt(2, 4);
        call.execute();
        show("refcursor", () -> rows((ResultSet) call.getObject(1)));
        db.commit();

        PGConnection pg = db.unwrap(PGConnection.class);
        long oid = pg.getLargeObjectAPI().createLO();
        try (LargeObject object = pg.getLargeObjectAPI().open(oid)) {
            object.write(new byte[100_000]);
        }
        db.commit();
        show("large object", () -> pg.getLargeObjectAPI().open(oid).size());
        StringWriter out = new StringWriter();
        pg.getCopyAPI().copyIn("COPY note (body) FROM STDIN", new StringReader("x\ny\n"));
        pg.getCopyAPI().copyOut("COPY (SELECT body FROM note WHERE body > 'w') TO STDOUT", out);
        System.out.print(out);
        db.commit();
    }

    record Branch(String name) implements Xid {
        public int getFormatId() { return 1; }
        public byte[] getGlobalTransactionId() { return name.getBytes(); }
        public byte[] getBranchQualifier() { return System.getenv("PGDATABASE").getBytes(); }
    }

    static Xid work(XAConnection xa, String name) throws Exception {
        Xid xid = new Branch(name);
        Connection db = xa.getConnection();
        xa.getXAResource().start(xid, XAResource.TMNOFLAGS);
        run(db, "SELECT count(*) FROM item");
        if (!name.equals("xa read"))
            run(db, INSERT, name);
        xa.getXAResource().end(xid, XAResource.TMSUCCESS);
        return xid;
    }

    static void xa(Connection db) throws Exception {
        PGXADataSource source = new PGXADataSource();
        source.setUrl(URL);
        XAConnection first = source.getXAConnection();
        XAResource resource = first.getXAResource();
        resource.commit(work(first, "xa one phase"), true);
        for (String name : List.of("xa committed", "xa read", "xa undone", "xa recovered")) {
            Xid xid = work(first, name);
            show(name, () -> resource.prepare(xid));
            if (name.equals("xa undone"))
                resource.rollback(xid);
            else if (!name.equals("xa recovered"))
                resource.commit(xid, false);
        }
        first.close();

        XAConnection second = source.getXAConnection();
        for (Xid xid : second.getXAResource().recover(XAResource.TMSTARTRSCAN)) {
            System.out.println("found " + new String(xid.getGlobalTransactionId()));
            second.getXAResource().commit(xid, false);
        }
        show("kept", () -> run(db, "SELECT body FROM note WHERE body LIKE 'xa %' ORDER BY 1"));
        try {
            second.getXAResource().rollback(new Branch("unknown"));
        } catch (XAException e) {
            System.out.println("unknown branch " + e.errorCode);
        }
        second.close();
    }

    static List<String> worker(int n) throws SQLException {
        List<String> seen = new ArrayList<>();
        try (Connection db = DriverManager.getConnection(URL)) {
            db.setClientInfo("ApplicationName", "worker " + n);
            for (int i = 1; i <= 30; i++) {
                run(db, "UPDATE counter SET n = n + 1 WHERE id = ?", n);
                seen.addAll(run(db, "SELECT n FROM counter WHERE id = ?", n));
                seen.addAll(run(db, "SELECT id + " + n + ", current_setting('application_name')"
                    + " FROM item WHERE id = ?", i));
            }
        }
        return seen;
    }

    interface Part { void run(Connection db) throws Exception; }

    public static void main(String[] arguments) throws Exception {
        for (Part part : List.<Part>of(UseJdbc::balanced, UseJdbc::values, UseJdbc::batches,
                                       UseJdbc::streams, UseJdbc::xa)) {
            try (Connection db = DriverManager.getConnection(URL)) {
                part.run(db);
            }
        }
        List<FutureTask<List<String>>> workers = new ArrayList<>();
        for (int n : new int[] {0, 1, 2, 3, 4, 5}) {
            workers.add(new FutureTask<>(() -> worker(n)));
            new Thread(workers.get(n)).start();
        }
        for (FutureTask<List<String>> worker : workers)
            System.out.println(worker.get());
    }
}
