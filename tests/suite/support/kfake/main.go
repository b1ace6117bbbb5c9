// Runs franz-go's kfake, with three brokers numbered from 1, until its input ends.
//
// It prints the brokers' addresses, and then answers each line of input with one line. The words of a line are
// separated by tabs. mod.rs has the other side.
package main

import (
	"bufio"
	"context"
	"encoding/base64"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
)

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func number(word string) int {
	return must(strconv.Atoi(word))
}

// field decodes a key or a value, which is base64, or "-" for null.
func field(word string) []byte {
	if word == "-" {
		return nil
	}
	return must(base64.StdEncoding.DecodeString(word))
}

type site struct {
	cluster *kfake.Cluster
	client  *kgo.Client
	admin   *kadm.Client
}

func (s site) spread(topic string, from, to int) {
	for partition := from; partition < to; partition++ {
		check(s.cluster.MoveTopicPartition(topic, int32(partition), int32(1+partition%3)))
	}
}

// byPartition lists a number for each partition of the topic.
func (s site) byPartition(topic string, value func(*kfake.PartitionInfo) int64) []int64 {
	partitions := s.cluster.PartitionInfos(topic)
	values := make([]int64, len(partitions))
	for _, partition := range partitions {
		values[partition.Partition] = value(partition)
	}
	return values
}

func (s site) run(command, topic string, words []string) []int64 {
	ctx := context.Background()
	switch command {
	case "create":
		must(s.admin.CreateTopic(ctx, int32(number(words[0])), 3, nil, topic))
		s.spread(topic, 0, number(words[0]))
	case "delete":
		must(s.admin.DeleteTopic(ctx, topic))
		s.client.PurgeTopicsFromClient(topic)
	case "grow":
		before := len(s.cluster.PartitionInfos(topic))
		check(must(s.admin.UpdatePartitions(ctx, number(words[0]), topic)).Error())
		s.spread(topic, before, number(words[0]))
		s.client.PurgeTopicsFromClient(topic)
	case "produce":
		var records []*kgo.Record
		for rest := words[1:]; len(rest) > 0; rest = rest[2:] {
			partition := int32(number(words[0]))
			records = append(records, &kgo.Record{Topic: topic, Partition: partition, Key: field(rest[0]), Value: field(rest[1])})
		}
		check(s.client.ProduceSync(ctx, records...).FirstErr())
		if len(records) > 0 {
			return []int64{records[0].Offset}
		}
	case "ends":
		return s.byPartition(topic, func(p *kfake.PartitionInfo) int64 { return p.HighWatermark })
	case "leaders":
		return s.byPartition(topic, func(p *kfake.PartitionInfo) int64 { return int64(p.Leader) })
	case "move":
		check(s.cluster.MoveTopicPartition(topic, int32(number(words[0])), int32(number(words[1]))))
	case "trim":
		check(s.cluster.DeleteRecords(topic, int32(number(words[0])), int64(number(words[1]))))
	case "commits":
		// A group that does not exist yet has no commits.
		commits, _ := s.admin.FetchOffsets(ctx, words[0])
		return s.byPartition(topic, func(p *kfake.PartitionInfo) int64 {
			if commit, found := commits.Lookup(topic, p.Partition); found {
				return commit.At
			}
			return -1
		})
	default:
		panic("unknown command " + command)
	}
	return nil
}

func main() {
	// These are the settings that the tests give Apache Kafka, to make rebalances quick.
	settings := kfake.BrokerConfigs(map[string]string{
		"group.consumer.heartbeat.interval.ms": "500",
		"group.consumer.session.timeout.ms":    "6000",
		"group.min.session.timeout.ms":         "1000",
	})
	cluster := must(kfake.NewCluster(kfake.NumBrokers(4), settings))
	check(cluster.RemoveNode(0))
	client := must(kgo.NewClient(
		kgo.SeedBrokers(cluster.ListenAddrs()...),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerLinger(0),
		kgo.MetadataMinAge(10*time.Millisecond),
	))
	s := site{cluster, client, kadm.NewClient(client)}
	fmt.Println(strings.Join(cluster.ListenAddrs(), ","))

	input := bufio.NewScanner(os.Stdin)
	input.Buffer(nil, 1<<28)
	for input.Scan() {
		words := strings.Split(input.Text(), "\t")
		fmt.Println(strings.Trim(fmt.Sprint(s.run(words[0], words[1], words[2:])), "[]"))
	}
}
