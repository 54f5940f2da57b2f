-- An integration platform's eleven kinds of data. It loads into PostgreSQL, MySQL, MariaDB and SQLite.

CREATE TABLE transaction_log (
  id bigint PRIMARY KEY,
  flow_name varchar(100) NOT NULL,
  parent_id bigint,
  created_at timestamp NOT NULL,
  completed_at timestamp NULL
);
CREATE INDEX transaction_log_by_completion ON transaction_log (completed_at);
CREATE TABLE transaction_step (
  id bigint PRIMARY KEY,
  transaction_id bigint NOT NULL,
  outcome varchar(20),
  FOREIGN KEY (transaction_id) REFERENCES transaction_log (id) ON DELETE CASCADE
);
CREATE INDEX transaction_step_by_transaction ON transaction_step (transaction_id);

CREATE TABLE execution_log (id bigint PRIMARY KEY, message text, created_at timestamp NOT NULL);

CREATE TABLE edi_interchange (id bigint PRIMARY KEY, partner varchar(100), created_at timestamp NOT NULL, acknowledged_at timestamp NULL);
CREATE TABLE edi_document (
  id bigint PRIMARY KEY,
  interchange_id bigint NOT NULL,
  body text,
  FOREIGN KEY (interchange_id) REFERENCES edi_interchange (id)
);
CREATE INDEX edi_document_by_interchange ON edi_document (interchange_id);

-- Segments have no foreign key, so the dataset declares the relation.
CREATE TABLE idoc (id bigint PRIMARY KEY, message_type varchar(30), created_at timestamp NOT NULL);
CREATE TABLE idoc_segment (id bigint PRIMARY KEY, idoc_id bigint NOT NULL, body text);
CREATE INDEX idoc_segment_by_idoc ON idoc_segment (idoc_id);

CREATE TABLE rule_result (id bigint PRIMARY KEY, result_file varchar(255), created_at timestamp NOT NULL);

CREATE TABLE audit_trail (id bigint PRIMARY KEY, user_name varchar(100), activity text, created_at timestamp NOT NULL);

CREATE TABLE event_log (id bigint PRIMARY KEY, kind varchar(40), created_at timestamp NOT NULL);

CREATE TABLE migration_log (id bigint PRIMARY KEY, message text, created_at timestamp NOT NULL);

CREATE TABLE document_processing_log (id bigint PRIMARY KEY, document varchar(255), created_at timestamp NOT NULL);

CREATE TABLE usage_record (id bigint PRIMARY KEY, tenant varchar(100), calls bigint, recorded_millis bigint NOT NULL);

CREATE TABLE repository_file (
  id bigint PRIMARY KEY,
  flow_name varchar(100) NOT NULL,
  total_bytes bigint NOT NULL,
  created_at timestamp NOT NULL,
  completed_at timestamp NULL,
  content_deleted_at timestamp NULL
);
