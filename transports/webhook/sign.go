package webhook

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"strings"
	"unicode"

	"github.com/outbox/outbox/internal/support/urls"
)

const (
	secretVariable = "OUTBOX_WEBHOOK_SECRET" //nolint:gosec // This is a variable's name.
	secretCure     = `make one with: echo "whsec_$(openssl rand -base64 32)"`
	// Standard Webhooks sets these bounds on a key.
	minKeyBytes, maxKeyBytes = 24, 64
)

// signingKeys are the decoded secrets.
type signingKeys [][]byte

// parseSecrets takes texts that may each hold several secrets. Its errors quote none.
func parseSecrets(texts []string) (keys signingKeys, _ error) {
	isSeparator := func(r rune) bool { return r == ',' || unicode.IsSpace(r) }
	for _, text := range texts {
		for secret := range strings.FieldsFuncSeq(urls.Clean(text), isSeparator) {
			key, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(strings.TrimPrefix(secret, "whsec_"), "="))
			if err != nil || len(key) < minKeyBytes || len(key) > maxKeyBytes {
				return nil, fmt.Errorf("secret %d is not whsec_ and then %d to %d bytes in base64; %s",
					len(keys)+1, minKeyBytes, maxKeyBytes, secretCure)
			}
			keys = append(keys, key)
		}
	}
	if len(keys) == 0 {
		return nil, fmt.Errorf("there is no secret to sign with; set %s, and %s", secretVariable, secretCure)
	}
	return keys, nil
}

// sign returns the header webhook-signature, with a signature for each key.
func (keys signingKeys) sign(id, timestamp string, body []byte) string {
	signatures := make([]string, len(keys))
	for i, key := range keys {
		mac := hmac.New(sha256.New, key)
		mac.Write([]byte(id + "." + timestamp + "."))
		mac.Write(body)
		signatures[i] = "v1," + base64.StdEncoding.EncodeToString(mac.Sum(nil))
	}
	return strings.Join(signatures, " ")
}
