//! Where workers come from. Only a provider knows protection, desired capacity and the words of its errors.

pub mod ec2;
