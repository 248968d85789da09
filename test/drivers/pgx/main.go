// pgx: each of its query modes, batches, COPY, cancelling, its pool and database/sql.
package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	_ "github.com/jackc/pgx/v5/stdlib"
)

const (
	where  = "SELECT inet_server_port()::text FROM item WHERE id = $1"
	insert = "INSERT INTO note (body) VALUES ($1)"
)

var ctx = context.Background()

// The first is the default.
var modes = []pgx.QueryExecMode{
	pgx.QueryExecModeCacheStatement, pgx.QueryExecModeCacheDescribe,
	pgx.QueryExecModeDescribeExec, pgx.QueryExecModeExec, pgx.QueryExecModeSimpleProtocol,
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func code(err error) string {
	var failure *pgconn.PgError
	if errors.As(err, &failure) {
		return failure.Code
	}
	check(err)
	return "ok"
}

func all(rows pgx.Rows, _ error) string {
	found, err := pgx.CollectRows(rows, func(r pgx.CollectableRow) ([]any, error) { return r.Values() })
	return fmt.Sprint(found, code(err))
}

func reach(what any, read func(port *string) error) {
	deadline := time.Now().Add(20 * time.Second)
	for port := ""; port != os.Getenv("READ_PORT"); check(read(&port)) {
		if time.Now().After(deadline) {
			panic(fmt.Sprint(what, " stayed on the primary"))
		}
	}
	fmt.Println("reached", what)
}

func balanced(db *pgx.Conn) {
	for _, mode := range modes {
		reach(mode, func(port *string) error { return db.QueryRow(ctx, where, mode, 1).Scan(port) })
	}
	reach("batch", func(port *string) error {
		batch := &pgx.Batch{}
		batch.Queue("SELECT name FROM item WHERE id = $1", 1)
		batch.Queue(where, 2).QueryRow(func(row pgx.Row) error { return row.Scan(port) })
		return db.SendBatch(ctx, batch).Close()
	})
	standard := must(sql.Open("pgx", ""))
	defer standard.Close()
	reach("database/sql", func(port *string) error {
		tx := must(standard.BeginTx(ctx, &sql.TxOptions{ReadOnly: true}))
		check(tx.QueryRow(where, 1).Scan(port))
		return tx.Commit()
	})
}

func values(db *pgx.Conn) {
	check(db.Ping(ctx))
	for _, mode := range modes {
		for i := 1; i < 9; i++ {
			text := "SELECT name, made, tags, doc, data, mood, 8 / (8 - id) FROM item WHERE id = $1"
			fmt.Println(all(db.Query(ctx, text, mode, i)))
		}
		fmt.Println(all(db.Query(ctx, "TABLE shape", mode)))
	}
	must(db.Exec(ctx, "ALTER TABLE shape ALTER a TYPE text"))
	for i := 0; i < 2; i++ { // The error makes the driver forget the statement.
		fmt.Println(all(db.Query(ctx, "TABLE shape")))
	}
	for i := 0; i < 530; i++ { // More than the cache holds.
		var n int
		check(db.QueryRow(ctx, fmt.Sprintf("SELECT id + %d FROM item WHERE id = 1", i)).Scan(&n))
		fmt.Print(n, " ")
	}
	check(db.DeallocateAll(ctx))
	fmt.Println(all(db.Query(ctx, "TABLE shape")))
}

func writes(db *pgx.Conn) {
	for _, distinct := range []int{700, 1000} { // The first fails, and leaves nothing.
		batch := &pgx.Batch{}
		batch.Queue("SELECT count(*) FROM item")
		for i := 0; i < 1000; i++ {
			batch.Queue(insert, fmt.Sprint("batch ", i%distinct))
		}
		batch.Queue("SELECT count(*) FROM note").Query(func(rows pgx.Rows) error {
			fmt.Println(all(rows, nil))
			return nil
		})
		fmt.Println(code(db.SendBatch(ctx, batch).Close()))
	}
	for round := 0; round < 2; round++ { // The second has duplicates.
		source := pgx.CopyFromSlice(20000, func(i int) ([]any, error) {
			return []any{fmt.Sprint("copied ", i)}, nil
		})
		count, err := db.CopyFrom(ctx, pgx.Identifier{"note"}, []string{"body"}, source)
		fmt.Println(count, code(err))
	}
	check(pgx.BeginFunc(ctx, db, func(tx pgx.Tx) error {
		fmt.Println(all(tx.Query(ctx, "SELECT count(*) FROM note")))
		fmt.Println(code(pgx.BeginFunc(ctx, tx, func(nested pgx.Tx) error {
			_, err := nested.Exec(ctx, insert, "batch 1")
			return err
		})))
		fmt.Println(must(tx.Exec(ctx, insert, "kept")))
		return nil
	}))
}

func pooled(db *pgx.Conn) {
	pool := must(pgxpool.New(ctx, ""))
	defer pool.Close()
	var seen [8][]string
	var group sync.WaitGroup
	for n := range seen {
		group.Add(1)
		go func(n int) {
			defer group.Done()
			for i := 1; i <= 40; i++ {
				if i == 5*n+1 { // The driver sends a cancel and hangs up; nobody else may notice.
					short, cancel := context.WithTimeout(ctx, 50*time.Millisecond)
					_, err := pool.Exec(short, "SELECT pg_sleep(60)")
					seen[n] = append(seen[n], fmt.Sprint(errors.Is(err, context.DeadlineExceeded)))
					cancel()
				}
				must(pool.Exec(ctx, "UPDATE counter SET n = n + 1 WHERE id = $1", n))
				seen[n] = append(seen[n],
					all(pool.Query(ctx, "SELECT n FROM counter WHERE id = $1", n)),
					all(pool.Query(ctx, "SELECT name FROM item WHERE id = $1", n*40+i)))
			}
		}(n)
	}
	group.Wait()
	for _, line := range seen {
		fmt.Println(line)
	}
	must(db.Exec(ctx, "LISTEN channel"))
	must(pool.Exec(ctx, "NOTIFY channel, 'hello'"))
	fmt.Println(must(db.WaitForNotification(ctx)).Payload)
}

func main() {
	db := must(pgx.Connect(ctx, ""))
	for _, part := range []func(*pgx.Conn){balanced, values, writes, pooled} {
		part(db)
	}
	check(db.Close(ctx))
}
