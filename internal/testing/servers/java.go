package kafkatest

import (
	"path/filepath"

	"github.com/outbox/outbox/internal/testing/servers"
)

// javaCommand returns the start of a command line for Java, to which the caller adds a main class. Its class path is
// every jar in the directory of the given jar.
func javaCommand(jar string) ([]string, error) {
	java, err := servers.Locate("openjdk/bin/java", "java")
	return []string{java, "-Xms256m", "-Xmx1g", "-XX:+UseSerialGC", "-XX:-UsePerfData", "-Djava.net.preferIPv4Stack=true",
		"-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp", filepath.Join(filepath.Dir(jar), "*")}, err
}
