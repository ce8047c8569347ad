// Proves a WindowPoSt partition through cgo, from the fields that Lotus and Curio have in hand.
//
//	ringprover sample window 2KiB -o window.json && go run . window.json
package main

// #cgo pkg-config: ringprover
// #include <ringprover.h>
// #include <stdlib.h>
import "C"

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"unsafe"
)

// Partition is what a WindowPoSt is proved from.
type Partition struct {
	RegisteredProof json.Number `json:"registered_proof"`
	MinerID         json.Number `json:"miner_id"`
	PartitionIndex  uint32      `json:"partition_index"`
	Randomness      []byte      `json:"randomness"`
	VanillaProofs   [][]byte    `json:"vanilla_proofs"`
}

// check runs a call and turns its status into an error. The message comes through an argument, and not
// from the thread, so it does not matter where the goroutine runs next.
func check(call func(message **C.char) C.RingproverStatus) error {
	var message *C.char
	status := call(&message)
	defer C.ringprover_string_free(message)
	if status == C.RINGPROVER_STATUS_OK {
		return nil
	}
	return fmt.Errorf("ringprover status %d: %s", status, C.GoString(message))
}

func newInput(partition Partition) (input *C.RingproverInput, err error) {
	proofType, typeErr := partition.RegisteredProof.Int64()
	miner, minerErr := partition.MinerID.Int64()
	if typeErr != nil || minerErr != nil {
		return nil, errors.New("the partition needs a proof type and a miner")
	}

	// cgo forbids Go pointers inside the memory that it is passed, so the parts are copied to C's heap.
	var allocations []unsafe.Pointer
	defer func() {
		for _, allocation := range allocations {
			C.free(allocation)
		}
	}()
	bytes := func(data []byte) C.RingproverBytes {
		allocations = append(allocations, C.CBytes(data))
		return C.RingproverBytes{data: (*C.uint8_t)(allocations[len(allocations)-1]), length: C.size_t(len(data))}
	}
	count := len(partition.VanillaProofs)
	proofs := (*C.RingproverBytes)(C.calloc(C.size_t(count), C.sizeof_RingproverBytes))
	allocations = append(allocations, unsafe.Pointer(proofs))
	for index, proof := range partition.VanillaProofs {
		unsafe.Slice(proofs, count)[index] = bytes(proof)
	}

	request := C.RingproverRequest{
		kind:                C.RINGPROVER_KIND_WINDOW,
		registered_proof:    C.uint64_t(proofType),
		miner_id:            C.uint64_t(miner),
		partition_index:     C.uint32_t(partition.PartitionIndex),
		randomness:          bytes(partition.Randomness),
		vanilla_proofs:      proofs,
		vanilla_proof_count: C.size_t(count),
	}
	err = check(func(message **C.char) C.RingproverStatus { return C.ringprover_input_new(&request, &input, message) })
	return input, err
}

// prove blocks until there is a proof or the context ends.
func prove(ctx context.Context, engine *C.RingproverEngine, input *C.RingproverInput) ([]byte, error) {
	var job *C.RingproverJob
	if err := check(func(message **C.char) C.RingproverStatus {
		return C.ringprover_submit(engine, input, C.RINGPROVER_PRIORITY_DEFAULT, &job, message)
	}); err != nil {
		return nil, err
	}
	defer C.ringprover_job_free(job)

	var proof C.RingproverBuffer
	defer C.ringprover_buffer_free(&proof)
	done := make(chan error)
	go func() {
		done <- check(func(message **C.char) C.RingproverStatus { return C.ringprover_job_wait(job, -1, &proof, message) })
	}()
	select {
	case err := <-done:
		return C.GoBytes(unsafe.Pointer(proof.data), C.int(proof.length)), err
	case <-ctx.Done():
		C.ringprover_job_cancel(job)
		<-done // The handle must outlive the wait.
		return nil, ctx.Err()
	}
}

func run(path string) error {
	file, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	var partition Partition
	if err := json.Unmarshal(file, &partition); err != nil {
		return err
	}
	input, err := newInput(partition)
	if err != nil {
		return err
	}
	defer C.ringprover_input_free(input)

	var engine *C.RingproverEngine
	if err := check(func(message **C.char) C.RingproverStatus {
		return C.ringprover_engine_start(nil, 0, &engine, message)
	}); err != nil {
		return err
	}
	defer C.ringprover_engine_free(engine)

	ended, cancel := context.WithCancel(context.Background())
	cancel()
	if _, err := prove(ended, engine, input); !errors.Is(err, context.Canceled) {
		return fmt.Errorf("a proof under an ended context gives %v", err)
	}

	proof, err := prove(context.Background(), engine, input)
	if err != nil {
		return err
	}
	fmt.Printf("%x\n", proof)
	return check(func(message **C.char) C.RingproverStatus {
		bytes := C.RingproverBytes{data: (*C.uint8_t)(&proof[0]), length: C.size_t(len(proof))}
		return C.ringprover_verify(input, bytes, message)
	})
}

func main() {
	if len(os.Args) != 2 {
		log.Fatalf("usage: %s INPUT", os.Args[0])
	}
	if err := run(os.Args[1]); err != nil {
		log.Fatal(err)
	}
}
