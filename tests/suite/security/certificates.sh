#!/usr/bin/env bash
# Makes certificates and stores in the current folder, in the ways that people do.
set -euo pipefail

keytool() { command keytool -J-XX:TieredStopAtLevel=1 -J-XX:+UseSerialGC -noprompt "$@"; }
sign() { openssl x509 -req -CA ca.pem -CAkey ca.key -passin pass:ca-secret -CAcreateserial -days 30 "$@"; }

# These are the steps of Kafka's security manual. With no extension file, the names stand only in the common name, and
# OpenSSL before 3.2 signs certificates of X.509 version 1.
openssl req -new -x509 -newkey rsa:2048 -subj /CN=Test-CA -keyout ca.key -passout pass:ca-secret -out ca.pem -days 30
keytool -keystore trust.jks -storetype JKS -storepass trust-secret -alias CARoot -import -file ca.pem
keytool -keystore trust.p12 -storetype PKCS12 -storepass trust-secret -alias CARoot -import -file ca.pem

# key_store FILE TYPE ALGORITHM NAME KEY_PASSWORD
key_store() {
    local store=(-keystore "$1" -storetype "$2" -storepass store-secret)
    keytool "${store[@]}" -alias own -keypass "$5" -genkeypair -keyalg "$3" -dname "CN=$4,O=Test"
    keytool "${store[@]}" -alias own -keypass "$5" -certreq -file request.csr
    sign -in request.csr -out signed.pem
    keytool "${store[@]}" -alias CARoot -import -file ca.pem
    keytool "${store[@]}" -alias own -keypass "$5" -import -file signed.pem
}
key_store broker.jks JKS RSA localhost store-secret
key_store client.jks JKS RSA client key-secret
key_store client-ec.p12 PKCS12 EC client store-secret

# This store's first key is one that the broker does not trust.
keytool -keystore two.p12 -storetype PKCS12 -storepass store-secret -alias a -genkeypair -keyalg EC -dname CN=stranger
keytool -importkeystore -srckeystore client-ec.p12 -srcstorepass store-secret -srcalias own \
    -destkeystore two.p12 -deststorepass store-secret

# certificate NAME COMMON_NAME KEY_KIND [SIGNING_OPTION]
certificate() {
    openssl req -new -nodes -newkey "$3" -subj "/CN=$2" -keyout "$1.key" -out request.csr
    sign -in request.csr -out "$1.pem" "${@:4}"
    openssl pkcs12 -export -in "$1.pem" -inkey "$1.key" -certfile ca.pem -passout pass:store-secret -out "$1.p12"
}
openssl ecparam -name secp521r1 -out p521.parameters
certificate client client rsa:2048
certificate sha1 localhost rsa:2048 -sha1
certificate p521 localhost ec:p521.parameters
certificate short localhost rsa:1024

openssl req -x509 -nodes -newkey rsa:2048 -subj /CN=localhost -keyout own.key -out own.pem -days 30
openssl pkcs12 -export -in own.pem -inkey own.key -passout pass:store-secret -out own.p12

export_client() { openssl pkcs12 -export -in client.pem -inkey client.key "$@"; }
export_client -legacy -passout pass:store-secret -out legacy.p12
export_client -passout pass:pässwörd -out accents.p12
export_client -passout pass: -out empty.p12
export_client -keypbe NONE -certpbe NONE -nomac -passout pass: -out bare.p12
openssl pkcs12 -export -nokeys -in ca.pem -passout pass:trust-secret -out openssl-trust.p12
openssl pkcs8 -topk8 -in client.key -v2 aes256 -passout pass:key-secret -out aes.key
openssl pkcs8 -topk8 -in client.key -scrypt -passout pass:key-secret -outform DER -out scrypt.der
openssl pkcs8 -topk8 -in client.key -v2 des3 -passout pass:key-secret -out des3.key
openssl pkcs8 -topk8 -in client.key -v1 PBE-SHA1-3DES -passout pass:key-secret -out pbes1.key
openssl pkcs8 -topk8 -in client.key -passout pass:key-secret -outform DER -out encrypted.der
openssl rsa -in client.key -traditional -des3 -passout pass:key-secret -out traditional-des3.key
openssl rsa -in client.key -traditional -aes256 -passout pass:key-secret -out traditional-aes.key
openssl pkey -in client.key -outform DER -out key.der
openssl x509 -in ca.pem -outform DER -out ca.der
cat traditional-aes.key client.pem >both.pem
