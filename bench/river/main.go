// Drains a backlog with River, checks that each job ran once, and prints the jobs a second.
//
// Usage: DATABASE_URL=... river COUNT NOTE
package main

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"os"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivermigrate"
)

type order struct {
	Number int     `json:"number"`
	Price  float64 `json:"price"`
	Note   string  `json:"note"`
}

func (order) Kind() string { return "order" }

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: river COUNT NOTE")
	}
	ctx := context.Background()
	count, note := must(strconv.Atoi(os.Args[1])), os.Args[2]
	poolConfig := must(pgxpool.ParseConfig(os.Getenv("DATABASE_URL")))
	poolConfig.MaxConns = 20
	pool := must(pgxpool.NewWithConfig(ctx, poolConfig))
	driver := riverpgxv5.New(pool)
	must(must(rivermigrate.New(driver, nil)).Migrate(ctx, rivermigrate.DirectionUp, nil))

	runs := make([]atomic.Int32, count)
	workers := river.NewWorkers()
	river.AddWorker(workers, river.WorkFunc(func(_ context.Context, job *river.Job[order]) error {
		runs[job.Args.Number].Add(1)
		return nil
	}))
	// The intervals and the number of workers are those of the command "river bench".
	client := must(river.NewClient(driver, &river.Config{
		FetchCooldown:     2 * time.Millisecond,
		FetchPollInterval: 20 * time.Millisecond,
		Logger:            slog.New(slog.NewTextHandler(os.Stderr, nil)),
		Queues:            map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: 2000}},
		Workers:           workers,
	}))

	backlog := make([]river.InsertManyParams, count)
	for number := range backlog {
		backlog[number].Args = order{Number: number, Price: 23.2, Note: note}
	}
	must(client.InsertManyFast(ctx, backlog))
	must(pool.Exec(ctx, "ANALYZE"))

	completed, unsubscribe := client.SubscribeConfig(&river.SubscribeConfig{
		ChanSize: count,
		Kinds:    []river.EventKind{river.EventKindJobCompleted},
	})
	defer unsubscribe()
	started := time.Now()
	check(client.Start(ctx))
	for range count {
		<-completed
	}
	elapsed := time.Since(started)
	check(client.Stop(ctx))
	must(pool.Exec(ctx, "TRUNCATE river_job"))

	for number := range runs {
		if times := runs[number].Load(); times != 1 {
			log.Fatalf("job %d ran %d times", number, times)
		}
	}
	fmt.Println(float64(count) / elapsed.Seconds())
}
