# Any flag of motley serve can be set here. Paths start from this file's folder.
version: 1
state: /var/lib/motley
listen: 127.0.0.1:7431
log_format: json

# queues: queues.csv

# To answer other machines:
# listen: 0.0.0.0:7431
# tls_cert: cert.pem
# tls_key: key.pem
