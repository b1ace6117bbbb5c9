// franz-go as a peer, with the command line and report of ../tally.
// Its settings are reply=BYTES and partition=BYTES, which bound a Fetch and one partition's part of it.
package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/binary"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

type sample struct{ partition, sent, handled int64 }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func cpuSeconds() float64 {
	var usage syscall.Rusage
	syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return float64(usage.Utime.Nano()+usage.Stime.Nano()) / 1e9
}

func connect(live bool, partitions int) *kgo.Client {
	from := kgo.NewOffset().AtStart()
	if live {
		from = kgo.NewOffset().AtEnd()
	}
	offsets := map[int32]kgo.Offset{}
	for partition := range int32(partitions) {
		offsets[partition] = from
	}
	options := []kgo.Opt{
		kgo.SeedBrokers(os.Args[2]),
		kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{os.Args[3]: offsets}),
	}
	for _, setting := range os.Args[6:] {
		key, value, _ := strings.Cut(setting, "=")
		bytes := int32(must(strconv.Atoi(value)))
		switch key {
		case "reply":
			options = append(options, kgo.FetchMaxBytes(bytes))
		case "partition":
			options = append(options, kgo.FetchMaxPartitionBytes(bytes))
		default:
			panic("unknown setting " + key)
		}
	}
	if user, password, found := strings.Cut(os.Getenv("BENCH_SCRAM"), ":"); found {
		options = append(options, kgo.SASL(scram.Auth{User: user, Pass: password}.AsSha512Mechanism()))
	}
	if ca := os.Getenv("BENCH_CA"); ca != "" {
		roots := x509.NewCertPool()
		roots.AppendCertsFromPEM(must(os.ReadFile(ca)))
		options = append(options, kgo.DialTLSConfig(&tls.Config{RootCAs: roots}))
	}
	if os.Getenv("BENCH_COMMITTED") != "" {
		options = append(options, kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	}
	return must(kgo.NewClient(options...))
}

func main() {
	live := os.Args[1] == "live"
	partitions := must(strconv.Atoi(os.Args[4]))
	total := must(strconv.Atoi(os.Args[5]))
	client := connect(live, partitions)
	var start time.Time
	var cpu float64
	var samples []sample
	seen := map[int32]bool{}
	records := 0
	sum := 0
	for records < total {
		client.PollFetches(context.Background()).EachRecord(func(record *kgo.Record) {
			if live {
				sent := int64(binary.LittleEndian.Uint64(record.Value))
				if sent == 0 {
					before := len(seen)
					seen[record.Partition] = true
					if before < partitions && len(seen) == partitions {
						fmt.Println("ready")
					}
					return
				}
				samples = append(samples, sample{int64(record.Partition), sent, time.Now().UnixNano()})
			}
			if records == 0 {
				start = time.Now()
				cpu = cpuSeconds()
			}
			records++
			sum += len(record.Key) + len(record.Value) + int(record.Value[len(record.Value)-1])
		})
	}
	wall := time.Since(start).Seconds()
	used := cpuSeconds() - cpu
	status := strings.Fields(string(must(os.ReadFile("/proc/self/status"))))
	peak := status[slices.Index(status, "VmHWM:")+1]
	fmt.Printf("records=%d sum=%d wall_s=%f cpu_s=%f rss_kib=%s\n", records, sum, wall, used, peak)
	for _, s := range samples {
		fmt.Println(s.partition, s.sent, s.handled)
	}
}
