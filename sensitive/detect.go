package sensitive

import (
	"regexp"
	"strings"
	"time"
	"unicode"
)

const (
	cardNumber     = "a card number"
	residentNumber = "a Korean resident registration number"
	bearerToken    = "a bearer token"
)

// What a field's name suggests. Names are matched as lower-case words.
var (
	wordBoundary = regexp.MustCompile(`([a-z])([A-Z])|[^\pL\d]+`)
	cardName     = regexp.MustCompile(`(\b(pan|cc|ccn|cardno|cardnumber|creditcard|cards?)|카드|카드 ?번호)( (no|num|number|value))?$`)
	residentName = regexp.MustCompile(`(\b(rrn|ssn|jumin|resident( registration)?|national)|주민(등록)? ?(번호)?)( (id|no|num|number|value))?$`)
	// An order's or invoice's number may have any shape.
	documentName = regexp.MustCompile(`\b(order|invoice|receipt|tracking|shipment|transaction|txn|ref|reference|sku|serial)s?( (id|ids|no|num|number|code))?$|주문`)
	ordinaryName = regexp.MustCompile(`\b(ids?|key|amount|total|price|cents|balance|at|time|timestamp|ts|sequence|barcode|ean|imei)$|(시각|시간|일시|금액)$`)
)

var (
	// The edges keep out digits that are part of a UUID, a decimal or a longer code.
	digitRun = regexp.MustCompile(`(?:^|[^\w.\-])(\d{4}[ -]\d{4}[ -]\d{4}[ -]\d{4}|\d{4}[ -]\d{6}[ -]\d{4,5}|\d{6}-[1-8]\d{6}|\d{13,19})(?:$|[^\w.\-]|\.(?:$|\D))`)
	// Prefixes and lengths of Visa, Mastercard, American Express, Diners, JCB, Discover, UnionPay and Korean domestic cards.
	issuedCard = regexp.MustCompile(`^(?:4\d{15}|5[1-5]\d{14}|2(?:2[2-9]|[3-6]\d|7[0-2])\d{13}|3[47]\d{13}|3[068]\d{12}|35\d{14}|6[0245]\d{14}|94\d{14})$`)
	bearer     = regexp.MustCompile(`(?i:\bbearer) +([\w.~+/-]{16,})`)
	webToken   = regexp.MustCompile(`\beyJ[\w-]{8,}\.eyJ[\w-]{4,}\.`)
)

// detect returns what kind of secret the text of a field holds, or "".
func detect(field, text string) string {
	const shortestSecret = 13
	if len(text) < shortestSecret {
		return ""
	}
	if webToken.MatchString(text) {
		return bearerToken
	}
	for _, match := range bearer.FindAllStringSubmatch(text, -1) {
		// A long word in a sentence is no token.
		if strings.ContainsFunc(match[1][1:], func(r rune) bool { return unicode.IsDigit(r) || unicode.IsUpper(r) }) {
			return bearerToken
		}
	}
	for {
		match := digitRun.FindStringSubmatchIndex(text)
		if match == nil {
			return ""
		}
		if kind := detectInDigits(words(field), text[match[2]:match[3]]); kind != "" {
			return kind
		}
		text = text[match[3]:]
	}
}

// detectInNumber takes a JSON number for a secret only if its field's name says so.
func detectInNumber(field, number string) string {
	if len(number) < 13 {
		return ""
	}
	if name := words(field); !cardName.MatchString(name) && !residentName.MatchString(name) {
		return ""
	}
	return detect(field, number)
}

func words(field string) string {
	return strings.TrimSpace(strings.ToLower(wordBoundary.ReplaceAllString(field, "$1 $2")))
}

func detectInDigits(name, written string) string {
	digits := strings.NewReplacer(" ", "", "-", "").Replace(written)
	grouped := digits != written
	switch {
	case len(digits) == 13 && isResidentNumber(digits) && residentName.MatchString(name):
		return residentNumber
	case documentName.MatchString(name):
		return ""
	case cardName.MatchString(name) && passesLuhn(digits):
		return cardNumber
	case len(digits) == 13:
		// Thirteen bare digits are far more often a time in milliseconds.
		if grouped && isResidentNumber(digits) {
			return residentNumber
		}
	case (grouped || !ordinaryName.MatchString(name)) && issuedCard.MatchString(digits) && passesLuhn(digits):
		return cardNumber
	}
	return ""
}

// isResidentNumber checks the birth date, whose century the seventh digit gives.
// Numbers issued since October 2020 have no check digit.
func isResidentNumber(digits string) bool {
	century := "19"
	if strings.ContainsRune("3478", rune(digits[6])) {
		century = "20"
	}
	_, err := time.Parse("20060102", century+digits[:6])
	return err == nil && digits[6] >= '1' && digits[6] <= '8'
}

func passesLuhn(digits string) bool {
	sum := 0
	for i := range len(digits) {
		digit := int(digits[len(digits)-1-i] - '0')
		if i%2 == 1 {
			digit = digit*2/10 + digit*2%10
		}
		sum += digit
	}
	return sum%10 == 0
}
