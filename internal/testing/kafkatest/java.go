package kafkatest

import (
	"path/filepath"

	"github.com/outbox/outbox/internal/testing/servers"
)

// javaCommand returns the command, less its main class, that runs on the jars beside one.
func javaCommand(jar string) ([]string, error) {
	java, err := servers.Locate("openjdk/bin/java", "java")
	return []string{java, "-Xms256m", "-Xmx1g", "-XX:+UseSerialGC", "-XX:-UsePerfData", "-Djava.net.preferIPv4Stack=true",
		"-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp", filepath.Join(filepath.Dir(jar), "*")}, err
}
