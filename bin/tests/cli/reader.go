// A reader of exports written from the manual alone, on Go's own transparency log library.
//
// Usage: reader EXPORT EARLIER_CHECKPOINT RECEIPT
package main

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"
)

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func openCheckpoint(identity string, signed []byte) tlog.Tree {
	verifier := must(note.NewVerifier(strings.TrimPrefix(strings.Split(identity, "\n")[1], "key ")))
	lines := strings.Split(must(note.Open(signed, note.VerifierList(verifier))).Text, "\n")
	if lines[0] != verifier.Name() {
		log.Fatal("the origin is not the key's name")
	}
	return tlog.Tree{N: must(strconv.ParseInt(lines[1], 10, 64)), Hash: must(tlog.ParseHash(lines[2]))}
}

func main() {
	read := func(name string) []byte { return must(os.ReadFile(filepath.Join(os.Args[1], name))) }
	identity := string(read("identity"))
	tree := openCheckpoint(identity, read("checkpoint"))

	var events [][]byte
	var stored []tlog.Hash
	hashes := tlog.HashReaderFunc(func(indexes []int64) (found []tlog.Hash, _ error) {
		for _, index := range indexes {
			found = append(found, stored[index])
		}
		return found, nil
	})
	for first := int64(0); first < tree.N; first += 1024 {
		name := fmt.Sprintf("events/%06d", first/1024)
		if tree.N-first < 1024 {
			name += fmt.Sprintf(".p%d", tree.N-first)
		}
		for rest := read(name); len(rest) > 0; {
			end := 4 + binary.LittleEndian.Uint32(rest)
			stored = append(stored, must(tlog.StoredHashes(int64(len(events)), rest[4:end], hashes))...)
			events, rest = append(events, rest[4:end]), rest[end:]
		}
	}
	if must(tlog.TreeHash(int64(len(events)), hashes)) != tree.Hash {
		log.Fatal("the events do not have the signed root")
	}

	earlier := openCheckpoint(identity, must(os.ReadFile(os.Args[2])))
	check(tlog.CheckTree(must(tlog.ProveTree(tree.N, earlier.N, hashes)), tree.N, tree.Hash, earlier.N, earlier.Hash))

	var receipt struct {
		Identity, Checkpoint, Event string
		Index                       int64
		Proof                       tlog.RecordProof
	}
	check(json.Unmarshal(must(os.ReadFile(os.Args[3])), &receipt))
	signed, event := openCheckpoint(receipt.Identity, []byte(receipt.Checkpoint)), must(base64.StdEncoding.DecodeString(receipt.Event))
	check(tlog.CheckRecord(receipt.Proof, signed.N, signed.Hash, receipt.Index, tlog.RecordHash(event)))
	if !bytes.Equal(event, events[receipt.Index]) {
		log.Fatal("the receipt's event is not the export's")
	}
	fmt.Println(len(events), "events")
}
