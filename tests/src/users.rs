//! IAM users that are made from the project's templates, as the docs tell people to.

use std::fs;

use aws_sdk_cloudformation::types::{Capability, Parameter};

use crate::{Stack, repository_file, wait_for};

impl Stack {
    /// Makes a stack of the template, and returns the variables that hold keys of its user.
    pub fn keys_of_user(&self, template: &str, parameters: [(&str, &str); 2]) -> [(&'static str, String); 2] {
        let (formation, name) = (aws_sdk_cloudformation::Client::new(&self.aws), parameters[1].1);
        let parameters = parameters.map(|(key, value)| Parameter::builder().parameter_key(key).parameter_value(value));
        let create = formation.create_stack().stack_name(name).capabilities(Capability::CapabilityIam);
        let create = create.template_body(fs::read_to_string(repository_file(template)).unwrap());
        self.block_on(create.set_parameters(Some(parameters.map(|it| it.build()).into())).send()).unwrap();
        let user = wait_for("the user", || {
            let found = self.block_on(formation.describe_stacks().stack_name(name).send()).unwrap();
            found.stacks()[0].outputs().iter().find(|output| output.output_key() == Some("User"))?.output_value.clone()
        });
        // The emulator takes a call's service from its credential scope, and does not check signatures.
        let call = reqwest::Client::new().post(&self.env["AWS_ENDPOINT_URL"]);
        let call = call.header("authorization", "AWS4-HMAC-SHA256 Credential=test/20260101/us-east-1/iam/aws4_request");
        let call = call.form(&[("Action", "CreateAccessKey"), ("UserName", &user), ("Version", "2010-05-08")]);
        let keys = self.block_on(async { call.send().await?.text().await }).unwrap();
        let field = |name: &str| keys.split(&format!("<{name}>")).nth(1).unwrap().split('<').next().unwrap().to_owned();
        [("AWS_ACCESS_KEY_ID", field("AccessKeyId")), ("AWS_SECRET_ACCESS_KEY", field("SecretAccessKey"))]
    }
}
