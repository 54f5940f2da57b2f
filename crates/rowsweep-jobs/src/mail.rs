//! One message for each job that failed or left rows.

use std::net::IpAddr;
use std::time::Duration;

use lettre::message::{Attachment, Mailbox, MultiPart, SinglePart, header::ContentType};
use lettre::transport::smtp::authentication::Credentials;
use lettre::transport::smtp::client::{Tls, TlsParameters};
use lettre::{Message, SmtpTransport, Transport};
use rowsweep_core::words::printable;
use rowsweep_core::{Error, Report, Result, Status};

use crate::config::{Checked, Notify, Problem, References};
use crate::{Catalog, report};

const PATIENCE: Duration = Duration::from_secs(10);

pub struct Mailer {
    transport: SmtpTransport,
    from: Mailbox,
    to: Vec<Mailbox>,
}

impl Notify {
    pub fn is_on(&self) -> bool {
        self.enabled.unwrap_or(self.smtp.is_some())
    }
}

fn mailbox(text: &str) -> Result<Mailbox> {
    text.trim().parse().map_err(|_| {
        Error::usage(format!("{text:?} is not one mail address"))
            .remedy("Write it like dba@example.com, and several as a list.")
    })
}

/// Unless the URL says otherwise, a login goes only over TLS, or to this machine.
fn transport(url: &str) -> Result<SmtpTransport> {
    let (scheme, mut options) =
        (url.split_once("://").map_or("", |(scheme, _)| scheme), rowsweep_db::parse_url(url, "path")?);
    let host = options.remove("host").filter(|_| ["smtp", "smtps"].contains(&scheme));
    let host = host.ok_or_else(|| Error::usage("it must be like smtp://user:${PASSWORD}@host:587, or smtps://"))?;
    let is_local = host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback());
    let login =
        options.remove("user").map(|user| Credentials::new(user, options.remove("password").unwrap_or_default()));
    let parameters = |is_trusted| {
        let parameters = TlsParameters::builder(host.clone()).dangerous_accept_invalid_certs(is_trusted).build();
        parameters.map_err(|error| Error::refused(format!("could not set up TLS: {error}")))
    };
    let (tls, usual_port) = match (scheme, options.get("tls").map(String::as_str)) {
        ("smtps", _) => (Tls::Wrapper(parameters(false)?), 465),
        (_, Some("required")) => (Tls::Required(parameters(false)?), 587),
        (_, Some("none")) => (Tls::None, 25),
        (_, None) if login.is_some() && !is_local => (Tls::Required(parameters(false)?), 587),
        (_, None | Some("opportunistic")) => (Tls::Opportunistic(parameters(is_local)?), 25),
        (_, Some(_)) => return Err(Error::usage("tls must be required, opportunistic or none")),
    };
    let port = options.get("port").and_then(|port| port.parse().ok()).unwrap_or(usual_port);
    let builder = SmtpTransport::builder_dangerous(&host).port(port).tls(tls).timeout(Some(PATIENCE));
    Ok(login.into_iter().fold(builder, |builder, login| builder.credentials(login)).build())
}

impl Mailer {
    /// Checks what can be checked with no variable set.
    pub(crate) fn check(notify: &Notify) -> Checked<()> {
        let to = notify.to.iter().flatten();
        for (key, values) in
            [("smtp", Vec::from_iter(&notify.smtp)), ("from", Vec::from_iter(&notify.from)), ("to", to.collect())]
        {
            if notify.is_on() && values.is_empty() {
                return Err(Problem::at(&["notify"], Error::usage(format!("mail needs the key {key}"))));
            }
            let mut literal = values.into_iter().filter(|value| !value.contains("${"));
            let checked =
                literal.try_for_each(
                    |value| if key == "smtp" { transport(value).map(drop) } else { mailbox(value).map(drop) },
                );
            checked.map_err(|error| Problem::at(&["notify", key], error))?;
        }
        Ok(())
    }

    pub fn new(notify: &Notify) -> Result<Self> {
        let value = |key: &str, value: Option<&String>| {
            References::Expand.apply(value.ok_or_else(|| Error::usage(format!("mail needs the key {key}")))?)
        };
        Ok(Self {
            transport: transport(&value("smtp", notify.smtp.as_ref())?)?,
            from: mailbox(&value("from", notify.from.as_ref())?)?,
            to: notify.to.iter().flatten().map(|to| mailbox(&value("to", Some(to))?)).collect::<Result<_>>()?,
        })
    }

    pub fn send(&self, subject: &str, text: String, page: Option<String>) -> Result<()> {
        let unsent = |error: &dyn std::fmt::Display| Error::refused(format!("could not send mail: {error}"));
        let message =
            self.to.iter().fold(Message::builder().from(self.from.clone()), |message, to| message.to(to.clone()));
        let attached = page.map(|page| Attachment::new("report.html".to_owned()).body(page, ContentType::TEXT_HTML));
        let body =
            attached.into_iter().fold(MultiPart::mixed().singlepart(SinglePart::plain(text)), MultiPart::singlepart);
        let message = message
            .subject(format!("[rowsweep] {}", printable(subject)))
            .message_id(None)
            .multipart(body)
            .map_err(|error| unsent(&error))?;
        self.transport.send(&message).map(drop).map_err(|error| unsent(&error))
    }
}

/// Mails a report, if the job calls for that and mail is on.
pub(crate) fn tell(catalog: &Catalog, report: &Report) -> Result<()> {
    let job = &report.job;
    if !matches!(job.status, Status::Failed | Status::Partial) {
        return Ok(());
    }
    let notify = catalog.config()?.notify;
    if !notify.is_on() {
        return Ok(());
    }
    let ending = if job.status == Status::Failed { "failed" } else { "is partial" };
    let causes =
        report.errors.iter().rev().map(|error| format!("  {}\n", printable(&error.message.replace('\n', ". "))));
    let text = format!(
        "The job {} {ending}, on {}.\n\n{}\n{}",
        job.name,
        job.worker,
        String::from_iter(causes),
        report::text(report)
    );
    Mailer::new(&notify)?.send(&format!("{} {ending}", job.name), text, Some(report::html(report)))
}

/// Mails the reports of the jobs whose process died, which could not do so themselves.
pub fn tell_of_dead_jobs(catalog: &Catalog) -> Result<()> {
    catalog.take_dead_jobs()?.iter().map(|report| tell(catalog, report)).fold(Ok(()), Result::and)
}
