package servers

import (
	"path/filepath"
)

// JavaCommand returns the start of a command line for Java, to which the caller adds a main class. Its class path is
// every jar in the directory of the given jar.
func JavaCommand(jar string) ([]string, error) {
	java, err := Locate("openjdk/bin/java", "java")
	return []string{java, "-Xms256m", "-Xmx1g", "-XX:+UseSerialGC", "-XX:-UsePerfData", "-Djava.net.preferIPv4Stack=true",
		"-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp", filepath.Join(filepath.Dir(jar), "*")}, err
}
