package redisconn

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/outbox/outbox/doctor/finding"
	"github.com/outbox/outbox/internal/support/examine"
)

// DiagnoseSettings checks the server's settings for persistence and eviction.
func (d Durability) DiagnoseSettings(
	ctx context.Context, client redis.UniversalClient, check examine.Check,
) (findings []finding.Finding) {
	settings := map[string]string{}
	for _, name := range []string{"appendonly", "appendfsync", "maxmemory", "maxmemory-policy"} {
		values, err := client.ConfigGet(ctx, name).Result()
		if err != nil || values[name] == "" {
			const cure = "check by hand for appendonly yes, appendfsync always and maxmemory-policy noeviction"
			return []finding.Finding{check.Skip(cure, "the server does not show %s through CONFIG GET", name)}
		}
		settings[name] = values[name]
	}
	switch fsync := settings["appendfsync"]; {
	case settings["appendonly"] != "yes":
		findings = append(findings, check.Fail("set appendonly yes and appendfsync always",
			"appendonly is off, so a restart loses acknowledged events"))
	case fsync != "always" && !d.WaitDisk:
		findings = append(findings, check.Warn("set appendfsync always, or add wait_disk=true to the URL",
			"appendfsync is %s, so a power cut can lose acknowledged events", fsync))
	case fsync == "no":
		findings = append(findings, check.Fail("set appendfsync always or everysec",
			"appendfsync is no, so wait_disk waits in vain"))
	}
	if policy := settings["maxmemory-policy"]; settings["maxmemory"] != "0" && strings.HasPrefix(policy, "allkeys") {
		findings = append(findings, check.Fail("set maxmemory-policy noeviction",
			"maxmemory-policy is %s, which can evict whole streams and queues", policy))
	}
	return findings
}

// Info holds the fields of an answer to INFO or CLUSTER INFO, by name.
type Info map[string]string

// ParseInfo takes the text of such an answer.
func ParseInfo(text string) Info {
	info := Info{}
	for line := range strings.Lines(text) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), ":")
		info[name] = value
	}
	return info
}

// Number returns a field as a number, or 0 if the field is missing or is no number.
func (info Info) Number(name string) int64 {
	n, _ := strconv.ParseInt(info[name], 10, 64)
	return n
}

// DiagnoseReplication checks that the server is a primary, and that a failover would lose nothing and stop nothing.
func (d Durability) DiagnoseReplication(info Info, check examine.Check) []finding.Finding {
	if info["role"] == "slave" {
		return []finding.Finding{check.Fail("give the primary's address, list all the servers in the URL, or use Sentinel",
			"the server is a replica of %s:%s, so writes are refused or lost", info["master_host"], info["master_port"])}
	}
	const silentAfterSeconds = 10 // A replica reports every second, and stays listed for a minute after it stops.
	connected := int(info.Number("connected_slaves"))
	inStep := 0
	for n := range connected {
		// A replica's field looks like slave0:ip=10.0.0.2,port=6379,state=online,offset=42,lag=0.
		replica := ParseInfo(strings.NewReplacer(",", "\n", "=", ":").Replace(info[fmt.Sprint("slave", n)]))
		if replica["state"] == "online" && replica.Number("lag") < silentAfterSeconds {
			inStep++
		}
	}
	switch wanted := d.WaitReplicas; {
	case wanted == 0 && connected > 0:
		return []finding.Finding{check.Warn("add wait_replicas=1 to the URL, and keep two replicas for each primary",
			"no write waits for a replica, so a failover can lose acknowledged events")}
	case inStep < wanted:
		return []finding.Finding{check.Fail("bring replicas back, or lower wait_replicas",
			"%d replicas are in step, and wait_replicas is %d", inStep, wanted)}
	case wanted > 0 && inStep == wanted:
		return []finding.Finding{check.Warn("add a replica",
			"every replica is waited for, so a failover or the loss of one stops publishing until it is back")}
	}
	return nil
}
