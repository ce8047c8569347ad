// A client of the daemon through grpc-go, dialled as Curio dials it.
//
//	go-client call ADDRESS FILE...     sends each file as a ProveRequest, and writes the answer to FILE.answer
//	go-client soak [OPTION...] INPUT...
package main

import (
	"context"
	"log"
	"net"
	"os"
	"strings"

	"google.golang.org/grpc"
)

const messageBytes = 256 << 20

// raw passes messages as bytes.
type raw struct{}

func (raw) Name() string                        { return "proto" }
func (raw) Marshal(message any) ([]byte, error) { return message.([]byte), nil }
func (raw) Unmarshal(data []byte, into any) error {
	*into.(*[]byte) = append([]byte(nil), data...)
	return nil
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

// dial sets no keepalive, wait-for-ready or retry policy.
func dial(address string) *grpc.ClientConn {
	network := "tcp"
	if strings.HasPrefix(address, "unix://") {
		network, address = "unix", strings.TrimPrefix(address, "unix://")
	}
	connect := func(context.Context, string) (net.Conn, error) { return net.Dial(network, address) }
	limits := grpc.WithDefaultCallOptions(
		grpc.MaxCallSendMsgSize(messageBytes), grpc.MaxCallRecvMsgSize(messageBytes), grpc.ForceCodec(raw{}))
	return must(grpc.Dial("localhost", grpc.WithInsecure(), grpc.WithContextDialer(connect), limits))
}

func prove(ctx context.Context, channel *grpc.ClientConn, request []byte) (answer []byte, err error) {
	err = channel.Invoke(ctx, "/cuzk.v1.ProvingEngine/Prove", request, &answer)
	return answer, err
}

func main() {
	if os.Args[1] == "soak" {
		soak(os.Args[2:])
		return
	}
	channel := dial(os.Args[2])
	for _, file := range os.Args[3:] {
		answer := must(prove(context.Background(), channel, must(os.ReadFile(file))))
		check(os.WriteFile(file+".answer", answer, 0o644))
	}
}
