// franz-go as a writer of the benchmark. benches/write.py describes the modes produce and pipe.
package main

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const valueBytes = 100
const commitInterval = 100 * time.Millisecond

var background = context.Background()

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func produce(options []kgo.Opt, topic string, records int, valuesFile string) {
	values := must(os.ReadFile(valuesFile))
	client := must(kgo.NewClient(append(options, kgo.DefaultProduceTopic(topic))...))
	pool := sync.Pool{New: func() any { return &kgo.Record{Key: make([]byte, 8)} }}
	recycle := func(record *kgo.Record, err error) {
		check(err)
		pool.Put(record)
	}
	for number := range records {
		if number == records/3 {
			fmt.Println("started")
		}
		record := pool.Get().(*kgo.Record)
		binary.BigEndian.PutUint64(record.Key, uint64(number))
		at := number * valueBytes % len(values)
		record.Value = values[at : at+valueBytes]
		record.Timestamp = time.Time{}
		client.Produce(background, record, recycle)
	}
	check(client.Flush(background))
	fmt.Println("done")
	must(io.ReadAll(os.Stdin))
}

// shouter changes each record in place and sends it on, so that it allocates nothing of its own.
type shouter struct {
	client  *kgo.Client
	output  string
	total   int
	handled int
}

func mustBeStored(_ *kgo.Record, err error) { check(err) }

func (s *shouter) handle(record *kgo.Record) {
	text := record.Value[8 : valueBytes-1]
	for at, letter := range text {
		if letter-'a' < 26 {
			text[at] = letter - 32
		}
	}
	record.Topic = s.output
	s.client.Produce(background, record, mustBeStored)
	s.handled++
	switch s.handled {
	case s.total / 3:
		fmt.Println("started")
	case s.total:
		fmt.Println("done")
	}
}

// pipe commits once a second, after a flush, so that it loses no record.
func pipe(options []kgo.Opt, s *shouter) {
	s.client = must(kgo.NewClient(append(options, kgo.DisableAutoCommit())...))
	for {
		period, cancel := context.WithTimeout(background, time.Second)
		for period.Err() == nil {
			s.client.PollRecords(period, 10000).EachRecord(s.handle)
		}
		cancel()
		check(s.client.Flush(background))
		check(s.client.CommitUncommittedOffsets(background))
	}
}

func pipeInTransactions(options []kgo.Opt, s *shouter) {
	session := must(kgo.NewGroupTransactSession(append(options, kgo.TransactionalID(s.output))...))
	s.client = session.Client()
	for {
		check(session.Begin())
		period, cancel := context.WithTimeout(background, commitInterval)
		for period.Err() == nil {
			session.PollRecords(period, 10000).EachRecord(s.handle)
		}
		cancel()
		must(session.End(background, kgo.TryCommit))
	}
}

func main() {
	mode, boot, topic, records := os.Args[1], os.Args[2], os.Args[3], must(strconv.Atoi(os.Args[5]))
	settings := map[string]string{}
	for _, pair := range os.Args[6:] {
		key, value, _ := strings.Cut(pair, "=")
		settings[key] = value
	}
	options := []kgo.Opt{
		kgo.SeedBrokers(boot),
		kgo.ProducerBatchCompression(kgo.Lz4Compression()),
		kgo.ProducerLinger(time.Duration(must(strconv.Atoi(settings["linger"]))) * time.Millisecond),
		kgo.MaxBufferedRecords(must(strconv.Atoi(settings["buffered"]))),
	}
	if mode == "produce" {
		produce(options, topic, records, settings["values"])
		return
	}
	s := &shouter{output: settings["output"], total: records}
	options = append(options,
		kgo.ConsumerGroup(s.output),
		kgo.ConsumeTopics(topic),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.FetchMaxBytes(2<<20),
	)
	if settings["transactions"] == "true" {
		pipeInTransactions(options, s)
	} else {
		pipe(options, s)
	}
}
