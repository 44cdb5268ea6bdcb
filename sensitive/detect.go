package sensitive

import (
	"regexp"
	"strings"
	"time"
	"unicode"
)

// This file decides whether the text of one field holds a secret. Many harmless numbers look
// like card numbers, so the field's name counts as well as the digits:
//
//	"note":        "4111111111111111"      a card number: an issuer's prefix, and a valid check digit
//	"customer_id": "4111111111111111"      harmless: bare digits in a field named like an id
//	"customer_id": "4111-1111-1111-1111"   a card number: ids are not grouped like that
//	"order_no":    "4111-1111-1111-1111"   harmless: an order's number may have any shape
//	"card":        "4222222222222"         a card number: under this name, a valid check digit is enough

// The kinds of secret, in the words of the error message.
const (
	cardNumber     = "a card number"
	residentNumber = "a Korean resident registration number"
	bearerToken    = "a bearer token"
)

const (
	// residentNumberLength is the number of digits in a resident registration number.
	residentNumberLength = 13
	// shortestSecret is the length of the shortest text worth searching. No card number or token is shorter.
	shortestSecret = residentNumberLength
)

// wordBoundary matches where a field's name breaks into words: in camelCase, or at punctuation.
var wordBoundary = regexp.MustCompile(`([a-z])([A-Z])|[^\pL\d]+`)

// These patterns say what a field's name suggests, in English or Korean. They are matched against the name
// as the function [words] returns it: in lower case, with spaces between its words.
var (
	cardName = regexp.MustCompile(
		`(\b(pan|cc|ccn|cardno|cardnumber|creditcard|cards?)|카드|카드 ?번호)( (no|num|number|value))?$`)
	residentName = regexp.MustCompile(
		`(\b(rrn|ssn|jumin|resident( registration)?|national)|주민(등록)? ?(번호)?)( (id|no|num|number|value))?$`)
	// documentName matches the name of a field for the number of an order, an invoice or the like, which may have any shape.
	documentName = regexp.MustCompile(
		`\b(order|invoice|receipt|tracking|shipment|transaction|txn|ref|reference|sku|serial)s?` +
			`( (id|ids|no|num|number|code))?$|주문`)
	// ordinaryName matches the names of fields for ids, amounts and times, which are often long runs of bare digits.
	ordinaryName = regexp.MustCompile(
		`\b(ids?|key|amount|total|price|cents|balance|at|time|timestamp|ts|sequence|barcode|ean|imei)$` +
			`|(시각|시간|일시|금액)$`)
)

// digitRun captures digits that are written like a card number or a resident registration number. The characters
// that it requires before and after the digits rule out digits that are part of a UUID, a decimal or a longer code.
var digitRun = regexp.MustCompile(`(?:^|[^\w.\-])(` +
	`\d{4}[ -]\d{4}[ -]\d{4}[ -]\d{4}` + // Most cards.
	`|\d{4}[ -]\d{6}[ -]\d{4,5}` + // American Express and Diners.
	`|\d{6}-[1-8]\d{6}` + // A resident registration number.
	`|\d{13,19}` + // Any of those, not grouped.
	`)(?:$|[^\w.\-]|\.(?:$|\D))`)

// issuedCard matches the prefixes and lengths of the numbers that card networks issue.
var issuedCard = regexp.MustCompile(`^(?:` +
	`4\d{15}` + // Visa.
	`|5[1-5]\d{14}|2(?:2[2-9]|[3-6]\d|7[0-2])\d{13}` + // Mastercard.
	`|3[47]\d{13}` + // American Express.
	`|3[068]\d{12}` + // Diners.
	`|35\d{14}` + // JCB.
	`|6[0245]\d{14}` + // Discover and UnionPay.
	`|94\d{14}` + // Korean domestic cards.
	`)$`)

var (
	// afterBearer captures a long word that follows "Bearer", as in an Authorization header.
	afterBearer = regexp.MustCompile(`(?i:\bbearer) +([\w.~+/-]{16,})`)
	// webToken matches a JSON Web Token. Its first two parts are JSON objects in base64, which start with "eyJ".
	webToken = regexp.MustCompile(`\beyJ[\w-]{8,}\.eyJ[\w-]{4,}\.`)
)

// detect returns the kind of secret that the text of the named field holds, or "".
func detect(field, text string) string {
	if len(text) < shortestSecret {
		return ""
	}
	if hasToken(text) {
		return bearerToken
	}
	for {
		match := digitRun.FindStringSubmatchIndex(text)
		if match == nil {
			return ""
		}
		start, end := match[2], match[3]
		if kind := detectInDigits(words(field), text[start:end]); kind != "" {
			return kind
		}
		// Go on from the end of the digits, not of the match: one separator may both end this run and start the next.
		text = text[end:]
	}
}

func hasToken(text string) bool {
	if webToken.MatchString(text) {
		return true
	}
	// A token has a digit or a capital after its first character, unlike the word in "bearer responsibilities".
	isDigitOrCapital := func(r rune) bool { return unicode.IsDigit(r) || unicode.IsUpper(r) }
	for _, match := range afterBearer.FindAllStringSubmatch(text, -1) {
		if word := match[1]; strings.ContainsFunc(word[1:], isDigitOrCapital) {
			return true
		}
	}
	return false
}

// detectInNumber is detect for a JSON number, which counts as a secret only if its field's name suggests one.
func detectInNumber(field, number string) string {
	if len(number) < shortestSecret {
		return ""
	}
	if name := words(field); !cardName.MatchString(name) && !residentName.MatchString(name) {
		return ""
	}
	return detect(field, number)
}

// words turns a field's name into lower-case words: "cardNumber" and "card_number" both become "card number".
func words(field string) string {
	return strings.TrimSpace(strings.ToLower(wordBoundary.ReplaceAllString(field, "$1 $2")))
}

// detectInDigits returns the kind of secret that a run of digits is, or "". The run may be grouped
// with spaces or hyphens, and name is its field's name as words.
func detectInDigits(name, run string) string {
	digits := strings.NewReplacer(" ", "", "-", "").Replace(run)
	grouped := digits != run
	switch {
	case len(digits) == residentNumberLength && isResidentNumber(digits) && residentName.MatchString(name):
		return residentNumber
	case documentName.MatchString(name):
		return ""
	case cardName.MatchString(name) && passesLuhn(digits):
		return cardNumber
	case len(digits) == residentNumberLength:
		// Thirteen digits that are not grouped are far more often a time in milliseconds.
		if grouped && isResidentNumber(digits) {
			return residentNumber
		}
	case (grouped || !ordinaryName.MatchString(name)) && issuedCard.MatchString(digits) && passesLuhn(digits):
		return cardNumber
	}
	return ""
}

// isResidentNumber reports whether thirteen digits start with a real birth date, as YYMMDD, and then a digit
// from 1 to 8 that gives its century. It tests no check digit, since numbers issued from October 2020 have none.
func isResidentNumber(digits string) bool {
	birthDate, centuryDigit := digits[:6], digits[6]
	century := "19"
	if strings.ContainsRune("3478", rune(centuryDigit)) {
		century = "20"
	}
	_, err := time.Parse("20060102", century+birthDate)
	return err == nil && centuryDigit >= '1' && centuryDigit <= '8'
}

// passesLuhn reports whether a number ends in the check digit that card numbers have.
func passesLuhn(digits string) bool {
	sum := 0
	for i := range len(digits) {
		digit := int(digits[len(digits)-1-i] - '0')
		if i%2 == 1 {
			doubled := digit * 2
			digit = doubled/10 + doubled%10
		}
		sum += digit
	}
	return sum%10 == 0
}
