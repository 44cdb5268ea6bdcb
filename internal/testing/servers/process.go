// Package servers runs private servers on loopback, for tests, benchmarks and examples. A private server is a child
// process with ports and a temporary directory of its own, which a test may kill, freeze and restart. It needs Linux or macOS.
//
// PostgreSQL, PgBouncer and NATS are here. Packages kafkatest, rabbitmqtest and redistest build
// the brokers on [Process]. Every test that needs a database imports this package, so it links no
// broker's client: such a client would end up in the go.sum of everyone who imports this module.
package servers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/cenkalti/backoff/v5"
)

// StartTimeout is how long a server, or a group of them, may take to become ready.
const StartTimeout = 2 * time.Minute

// Process is one server process with a directory of its own. Its methods must
// not be called concurrently.
type Process struct {
	// Dir holds the server's configuration, data and log.
	Dir string

	// Args is the command line, and Env is added to this program's environment.
	Args, Env []string
	// Ready returns nil once the server serves clients.
	Ready func(context.Context) error
	// OrphanSignal is what the server gets if this program dies first. It reaches one process, not its children.
	// By default it is the signal that Kill sends.
	OrphanSignal syscall.Signal

	name    string
	account *syscall.Credential
	// halt is the signal that ends the server at once, along with its children.
	halt syscall.Signal

	cmd    *exec.Cmd
	exited chan struct{}
}

// NewProcess creates the directory of a server. The caller fills in Args and Ready, and then calls [Process.Launch].
func NewProcess(name string) (*Process, error) { return newProcess(name, nil) }

func newProcess(name string, account *syscall.Credential) (*Process, error) {
	dir, err := os.MkdirTemp("", "outbox-"+name+"-")
	if err != nil {
		return nil, err
	}
	p := &Process{Dir: dir, name: name, account: account, halt: syscall.SIGKILL}
	if err := p.own(dir); err != nil {
		return nil, errors.Join(err, os.Remove(dir))
	}
	return p, nil
}

// own gives a file or directory to the account that the server runs under.
func (p *Process) own(path string) error {
	if p.account == nil {
		return nil
	}
	return os.Chown(path, int(p.account.Uid), int(p.account.Gid))
}

// unprivileged returns the account for servers that refuse to run as root. It returns nil if this program is not root.
func unprivileged() *syscall.Credential {
	if os.Geteuid() != 0 {
		return nil
	}
	const nobody = 65534
	return &syscall.Credential{Uid: nobody, Gid: nobody}
}

// Start starts the server on its old port and data, and waits until it is ready.
// It does nothing if the server is running.
func (p *Process) Start(ctx context.Context) error {
	if p.running() {
		return nil
	}
	log, err := os.OpenFile(p.Path("server.log"), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := p.Command(context.WithoutCancel(ctx), p.Args...)
	cmd.Stdout, cmd.Stderr = log, log
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("start %s: %w", p.name, err)
	}
	exited := make(chan struct{})
	p.cmd, p.exited = cmd, exited
	go func() {
		_ = cmd.Wait() // Servers are meant to be killed; an early exit is reported below.
		close(exited)
	}()

	_, err = backoff.Retry(ctx, func() (struct{}, error) {
		if !p.running() {
			return struct{}{}, backoff.Permanent(errors.New("it exited"))
		}
		attempt, cancel := context.WithTimeout(ctx, 5*time.Second)
		defer cancel()
		return struct{}{}, p.Ready(attempt)
	}, backoff.WithBackOff(backoff.NewConstantBackOff(50*time.Millisecond)), backoff.WithMaxElapsedTime(StartTimeout))
	if err != nil {
		p.Kill()
		return fmt.Errorf("%s did not become ready: %w; its log ends:\n%s", p.name, err, p.LogTail())
	}
	return nil
}

// Kill ends the server as a crash would, and keeps its data.
func (p *Process) Kill() {
	p.Resume()
	p.end(p.halt)
}

// Freeze suspends the server: connections stay open and get no answer.
func (p *Process) Freeze() {
	p.signal(syscall.SIGSTOP)
	for p.running() && anyThreadRuns(p.cmd.Process.Pid) {
		time.Sleep(time.Millisecond)
	}
}

// Resume undoes Freeze.
func (p *Process) Resume() { p.signal(syscall.SIGCONT) }

// Close kills the server and removes its directory.
func (p *Process) Close() error {
	p.Kill()
	return os.RemoveAll(p.Dir)
}

// end sends the signal to a running server, and waits for the server to exit.
func (p *Process) end(signal syscall.Signal) {
	if p.running() {
		p.signal(signal)
		<-p.exited
	}
}

func (p *Process) signal(signal syscall.Signal) {
	if p.running() {
		_ = syscall.Kill(-p.cmd.Process.Pid, signal) // It fails only if the group has just exited.
	}
}

func (p *Process) running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return p.cmd != nil
	}
}

// Launch calls setUp, which writes the configuration, and starts the server for the first time.
// If either step fails, Launch removes the server's directory.
func (p *Process) Launch(ctx context.Context, setUp func() error) error {
	err := setUp()
	if err == nil {
		err = p.Start(ctx)
	}
	if err != nil {
		return errors.Join(err, p.Close())
	}
	return nil
}

// Command returns a command with the server's directory, environment and account, in a process group of its own.
func (p *Process) Command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, args[0], args[1:]...) //nolint:gosec // Running local servers is this package's job.
	cmd.Dir = p.Dir
	cmd.Env = append(os.Environ(), p.Env...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Credential: p.account}
	endWithParent(cmd.SysProcAttr, cmp.Or(p.OrphanSignal, p.halt))
	return cmd
}

// Run runs one of the server's tools to its end. If the tool fails, the error holds its output.
func (p *Process) Run(ctx context.Context, args ...string) error {
	if output, err := p.Command(ctx, args...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", filepath.Base(args[0]), err, output)
	}
	return nil
}

// Path returns the path of a file in the server's directory.
func (p *Process) Path(name string) string { return filepath.Join(p.Dir, name) }

// Write creates a file in the server's directory that only the server's account can read.
func (p *Process) Write(name, content string) error {
	if err := os.WriteFile(p.Path(name), []byte(content), 0o600); err != nil {
		return err
	}
	return p.own(p.Path(name))
}

// LogTail returns the end of the server's output, or the reason why that cannot be read.
func (p *Process) LogTail() string {
	log, err := os.ReadFile(p.Path("server.log"))
	if err != nil {
		return err.Error()
	}
	return string(log[max(0, len(log)-4000):])
}

// Crash kills the server, and returns the function that starts it again. Its unused
// arguments let it serve as a target.Kill, a fault for the conformance suite.
func (p *Process) Crash(context.Context, string) (restart func(context.Context) error, _ error) {
	p.Kill()
	return p.Start, nil
}
