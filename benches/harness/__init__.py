"""Measures pinlane beside other Kafka clients. See ../README.md."""
