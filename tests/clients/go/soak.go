package main

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"log"
	"math/rand"
	"net"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"sync"
	"syscall"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/encoding/protowire"
)

const (
	callers   = 6
	patience  = 10 * time.Minute
	completed = 1
	failed    = 2
)

// supervisor does systemd's part: it keeps the socket, and passes it to one daemon after the other.
type supervisor struct {
	program string
	socket  *os.File
	daemon  *exec.Cmd
}

func (s *supervisor) start() {
	s.daemon = exec.Command("sh", "-c", `LISTEN_PID=$$ LISTEN_FDS=1 exec "$0" serve --stall 1 --keep-results 1`, s.program)
	s.daemon.ExtraFiles, s.daemon.Stderr = []*os.File{s.socket}, os.Stderr
	s.daemon.Env = append(os.Environ(), "RINGPROVER_TIMELINE=off", "RUST_LOG=error")
	check(s.daemon.Start())
	for s.field("SigCgt", 16)>>(syscall.SIGTERM-1)&1 == 0 {
		time.Sleep(time.Millisecond)
	}
}

// field reads a number from the daemon's status in /proc.
func (s *supervisor) field(name string, base int) uint64 {
	status := must(os.ReadFile(fmt.Sprintf("/proc/%d/status", s.daemon.Process.Pid)))
	return must(strconv.ParseUint(string(regexp.MustCompile(name + `:\s*(\w+)`).FindSubmatch(status)[1]), base, 64))
}

func (s *supervisor) stop() {
	check(s.daemon.Process.Signal(syscall.SIGTERM))
	check(s.daemon.Wait())
}

type usage struct{ threads, descriptors, residentKiB uint64 }

// exceeds allows for one connection that is open in one sample and not in the other.
func (u usage) exceeds(before usage) bool {
	return u.threads > before.threads+1 || u.descriptors > before.descriptors+2 || u.residentKiB > before.residentKiB*11/10+32<<10
}

// usage waits until the stalled clients' calls and the results have expired.
func (s *supervisor) usage() usage {
	time.Sleep(2500 * time.Millisecond)
	descriptors := must(os.ReadDir(fmt.Sprintf("/proc/%d/fd", s.daemon.Process.Pid)))
	return usage{s.field("Threads", 10), uint64(len(descriptors)), s.field("VmRSS", 10)}
}

func with(message []byte, field protowire.Number, value []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(message, field, protowire.BytesType), value)
}

// request is a WindowPoSt from a file's content. All have one id, as a deadline's partitions do.
func request(content []byte, serial int) []byte {
	submit := protowire.AppendVarint(protowire.AppendTag(with(nil, 1, []byte("soak")), 2, protowire.VarintType), 3)
	// An unused field keeps the daemon from joining two requests.
	submit = protowire.AppendVarint(protowire.AppendTag(submit, 20, protowire.VarintType), uint64(serial))
	return with(nil, 1, with(with(submit, 10, content), 1001, nil))
}

// result gives the status and the proof in a ProveResponse.
func result(answer []byte) (status uint64, proof []byte) {
	message, _ := protowire.ConsumeBytes(answer[1:])
	for len(message) > 0 {
		field, kind, head := protowire.ConsumeTag(message)
		if field == 2 {
			status, _ = protowire.ConsumeVarint(message[head:])
		} else if field == 3 {
			proof, _ = protowire.ConsumeBytes(message[head:])
		}
		message = message[head+protowire.ConsumeFieldValue(field, kind, message[head:]):]
	}
	return status, proof
}

type clients struct {
	program, address string
	inputs           []string
	seed             int64
	channel          *grpc.ClientConn
	counts           map[string]int
	lock             sync.Mutex
}

// job plays one client, and tells what it did.
func (c *clients) job(serial int) string {
	random := rand.New(rand.NewSource(c.seed<<32 + int64(serial)))
	input := c.inputs[random.Intn(len(c.inputs))]
	content, moment := must(os.ReadFile(input)), time.Duration(random.Intn(40_000))*time.Microsecond
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	switch draw := random.Intn(100); {
	case draw < 14:
		time.AfterFunc(moment, cancel)
		_, _ = prove(ctx, c.channel, request(content, serial))
		return "cancelled"
	case draw < 24:
		own := dial(c.address)
		time.AfterFunc(moment, func() { own.Close() })
		_, _ = prove(ctx, own, request(content, serial))
		return "vanished"
	case draw < 32:
		// HTTP/2's preface, empty settings, and half of a frame.
		stalled := must(net.Dial("tcp", c.address))
		_, _ = stalled.Write([]byte("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\x00\x00\x00\x04\x00\x00\x00\x00\x00\x00\x00\x40\x01"))
		time.AfterFunc(1500*time.Millisecond, func() { stalled.Close() })
		return "stalled"
	case draw < 40:
		if status, _ := result(must(prove(ctx, c.channel, request(content[:len(content)/2], serial)))); status != failed {
			log.Panicf("job %d is cut, but has status %d", serial, status)
		}
		return "refused"
	}
	status, proof := result(must(prove(ctx, c.channel, request(content, serial))))
	verify := exec.Command(c.program, "verify", input, "-")
	verify.Stdin = bytes.NewReader(proof)
	if said, err := verify.CombinedOutput(); status != completed || err != nil {
		log.Panicf("job %d has status %d: %s", serial, status, said)
	}
	return "verified"
}

// run makes the jobs from first to before last. It calls between before each, while the others go on.
func (c *clients) run(first, last int, between func(serial int)) {
	serials, done := make(chan int), sync.WaitGroup{}
	for caller := 0; caller < callers; caller++ {
		done.Add(1)
		go func() {
			defer done.Done()
			for serial := range serials {
				what := c.job(serial)
				c.lock.Lock()
				c.counts[what]++
				c.lock.Unlock()
			}
		}()
	}
	for serial := first; serial < last; serial++ {
		between(serial)
		serials <- serial
	}
	close(serials)
	done.Wait()
}

// soak fails if a PoSt is lost, a proof is not its caller's, or the last daemon grows.
func soak(arguments []string) {
	options := flag.NewFlagSet("soak", flag.ExitOnError)
	program := options.String("program", "target/release/ringprover", "the program to test")
	jobs := options.Int("jobs", 5000, "the clients to play")
	restarts := options.Int("restarts", 50, "restarts, all in the first half of the jobs")
	seed := options.Int64("seed", 0, "fixes the clients")
	check(options.Parse(arguments))

	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	systemd := supervisor{program: *program, socket: must(listener.(*net.TCPListener).File())}
	address := listener.Addr().String()
	c := clients{program: *program, address: address, inputs: options.Args(), seed: *seed, channel: dial(address), counts: map[string]int{}}
	systemd.start()
	defer func() { _ = systemd.daemon.Process.Kill() }()

	half, restarted, idle := *jobs/2, 0, make(chan bool, 1)
	idle <- true
	c.run(0, half, func(serial int) {
		if (serial+1)*(*restarts+1)/(half+1) > restarted {
			restarted++
			<-idle
			go func() {
				systemd.stop()
				systemd.start()
				idle <- true
			}()
		}
	})
	<-idle
	c.run(half, *jobs*2/3, func(int) {})
	before := systemd.usage()
	c.run(*jobs*2/3, *jobs, func(int) {})
	after := systemd.usage()
	// A busy machine may still be ending a job whose client has gone. What has leaked stays.
	for start := time.Now(); after.exceeds(before) && time.Since(start) < time.Minute; {
		after = systemd.usage()
	}
	systemd.stop()

	fmt.Printf("%d jobs, %d restarts: %v\nbefore the last third %+v, after it %+v\n", *jobs, restarted, c.counts, before, after)
	if after.exceeds(before) {
		log.Panic("the daemon has grown")
	}
}
